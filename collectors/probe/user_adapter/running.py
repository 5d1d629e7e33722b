"""Running a user's adapter, which may have any mistake in it, and saying where that is."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Hashable, Iterable
from typing import Any

from specprof.collectors.probe.declare import Absent, Collective, Hook, Patching, Timed, Wait, Watch
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.mistakes import Mistake, describe_error, raised_in
from specprof.collectors.probe.torch_hooks import (
    distributed_hooks,
    has_compiled_code,
    rank_and_world_size,
)
from specprof.collectors.probe.user_adapter.checks import check_description
from specprof.collectors.probe.user_adapter.steps import CheckedTracker, Collectives, Idle, Step
from specprof.records import ALL_PARTS, Part, Phase

RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
)
TIMED_PHASES = (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)


class CheckedHooks(Hooks):
    tracker: CheckedTracker

    def __init__(self, tracker: CheckedTracker, file: str) -> None:
        super().__init__(tracker)
        self._file = file
        self._place = file  # of the adapter's function that is running
        self._wants_collectives = False
        self._places: dict[int, tuple[Hook, str]] = {}

    def hook(self, adapter: Any, server: Any) -> None:
        self._place = self._place_of(adapter.describe)
        facts = adapter.describe(server)
        check_description(facts)
        if facts.get("method", "") is None:  # speculation is off
            self.tracker.stamper.unhooked &= ~Part.DRAFT
        # A rank of None marks a process that only schedules.
        given = {k: v for k, v in facts.items() if v is not None or k == "rank"}
        self.tracker.describe(**{"method": None, "draft_depth": None, **_defaults(), **given})
        self.tracker.at_next_step(lambda: self._look_again(given))
        self._place = self._place_of(adapter.hooks)
        self.install(adapter.hooks(server, self))
        if not self._patches and self.stop_note is None:
            raise Mistake("hooks() gave nothing to hook")

    def _install_all(self, hooks: Iterable[Any], batch: Hashable) -> None:
        if isinstance(hooks, (Watch, Timed, Step)) or not isinstance(hooks, Iterable):
            raise Mistake(f"hooks() must yield its hooks, and returned {type(hooks).__name__}")
        # All are checked before any goes in.
        checked = []
        for hook in hooks:
            if isinstance(hook, Collectives):
                self._wants_collectives = True
            else:
                checked.append(self._checked(hook, getattr(hooks, "gi_frame", None)))
        super()._install_all(checked, batch)

    def explain(self, error: BaseException) -> str:
        text = describe_error(error, self._file)
        return text if text.startswith(self._file) else f"{self._place}: {text}"

    def _look_again(self, given: dict[str, Any]) -> None:
        """A class can be hooked long before the server takes its GPU or joins the other ranks."""
        self.tracker.describe(**{k: v for k, v in _defaults().items() if k not in given})
        late: Iterable[Hook] = ()
        if self.tracker.facts["ranks"] == 1:
            self.tracker.stamper.unhooked &= ~Part.COLLECTIVES
        elif self._wants_collectives:
            compiled = Absent(Part.COLLECTIVES, "a hook would make torch.compile compile again")
            late = [compiled] if has_compiled_code() else list(distributed_hooks())
        self.install_once("late", lambda: late)  # which also turns to the device's clock

    def _explain_failure(self, error: Exception) -> str:
        return describe_error(error, self._file)

    def _failure_in(self, error: BaseException) -> Exception | None:
        """A hook lets SystemExit through, for the server's signal handlers. Not the adapter's."""
        if isinstance(error, (Exception, KeyboardInterrupt)):
            return super()._failure_in(error)
        is_own = raised_in(error) == self._file or "_sitebuiltins" in raised_in(error)
        if not is_own or is_interruption(error):
            return None
        mistake = Mistake(f"a callback raised {type(error).__name__}")
        return mistake.with_traceback(error.__traceback__)

    def _lose(self, hook: Patching, reason: str) -> None:
        place = (
            "" if self._file in reason else f"{self._places.get(id(hook), (hook, self._file))[1]}: "
        )
        super()._lose(hook, place + reason)

    def _place_of(self, function: Any) -> str:
        code = getattr(function, "__code__", None)
        return self._file if code is None else f"{self._file}:{code.co_firstlineno}"

    def _checked(self, hook: Any, generator_frame: Any) -> Hook:
        if generator_frame is not None:
            self._place = f"{self._file}:{generator_frame.f_lineno}"
        _check_hook(hook)
        if isinstance(hook, (Step, Idle)):
            hook = self.tracker.watch_for(hook)
        if isinstance(hook, Timed):
            self.tracker.stamper.unhooked &= ~Part[hook.phase.name]
        elif isinstance(hook, Collective):
            self.tracker.stamper.unhooked &= ~Part.COLLECTIVES
        self._places[id(hook)] = (hook, self._place)
        checked: Hook = hook
        return checked


def _check_hook(hook: Any) -> None:
    if not isinstance(hook, (Watch, Timed, Step, Idle, Collective, Wait, Absent)):
        raise Mistake(f"hooks() gave a {type(hook).__name__}, not a hook such as Step or Timed")
    if isinstance(hook, Absent):
        if not (isinstance(hook.parts, int) and 0 < hook.parts <= ALL_PARTS):
            raise Mistake("Absent takes one or more of Part, then the reason")
        return
    word = type(hook).__name__
    if not isinstance(hook.name, str):
        raise Mistake(f"{word} takes an object, then the name of its method as text")
    if isinstance(hook, Timed) and not any(hook.phase is phase for phase in TIMED_PHASES):
        raise Mistake("Timed takes Phase.DRAFT, Phase.VERIFY or Phase.SAMPLE")
    for field in ("before", "after", "key", "read"):
        if not (getattr(hook, field, None) is None or callable(getattr(hook, field))):
            raise Mistake(f"`{field}` of {word} must be a function")
    target = inspect.getattr_static(hook.owner, hook.name, None)
    if isinstance(target, (property, int, float, str, list, dict)):
        raise Mistake(f"`{hook.name}` is a value, and only functions can be hooked")
    if isinstance(hook.owner, type) and isinstance(target, (staticmethod, classmethod)):
        raise Mistake(f"`{hook.name}` is a {type(target).__name__}: hook it on an instance")
    is_deferred = inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
    if is_deferred or (inspect.isgeneratorfunction(target) and not isinstance(hook, Watch)):
        raise Mistake(
            f"`{hook.name}` is async or a generator, so it returns before its work is done. "
            "Hook a plain function that it calls"
        )


def _defaults() -> dict[str, Any]:
    """What describe() may leave out."""
    rank, ranks = rank_and_world_size()
    for rank_name, size_name in RANK_VARIABLES:
        given = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        if ranks == 1 and all(text.isdecimal() for text in given):
            rank, ranks = map(int, given)
    cuda = sys.modules.get("torch.cuda")
    is_on_gpu = getattr(cuda, "is_initialized", bool)()
    return {"rank": rank, "ranks": ranks, "device": "cuda" if is_on_gpu else "cpu"}
