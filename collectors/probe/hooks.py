"""Putting an adapter's hooks in and taking them out again."""

from __future__ import annotations

import _thread
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType
from typing import Any

from specprof.collectors.probe.core.reach import AMID_SAMPLING
from specprof.collectors.probe.declare import Absent, Hook, Patching, Replace, Timed, Watch, look_up
from specprof.collectors.probe.device_timing import ONLY_LAUNCHES
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.mistakes import describe_error
from specprof.collectors.probe.torch_hooks import rank_and_world_size
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.wrappers import guard
from specprof.records import ALL_PARTS, Part

INHERITED = object()
# A method's exact type differs between Python and pybind11 classes.
METHOD_TYPE_NAMES = (FunctionType.__name__, "instancemethod")
HALF_INSTALLED = "a signal handler of the server's interrupted the adapter as it added hooks"
HIDDEN_COLLECTIVES = "on a GPU, only tracing the kernels sees them; add --kernels 20"


def _label(hook: Patching) -> str:
    owner = hook.owner
    if owner is None:
        return hook.name
    named = owner if isinstance(owner, (type, type(sys))) else type(owner)
    return f"{named.__name__}.{hook.name}"


def _parts_served(hook: Patching) -> int:
    if isinstance(hook, (Watch, Replace)):
        return hook.serves
    if not isinstance(hook, Timed):
        return Part.COLLECTIVES
    return Part[hook.phase.name] | Part.SAMPLE * (hook.reach == AMID_SAMPLING)


class Patch:
    """One replaced attribute."""

    def __init__(self, owner: Any, name: str, batch: Hashable = None) -> None:
        self.owner, self.name, self.batch = owner, name, batch
        self.own_value = vars(owner).get(name, INHERITED)
        if isinstance(owner, type):
            found = (vars(base)[name] for base in owner.__mro__ if name in vars(base))
            self.original: Any = next(found, None)
            if type(self.original).__name__ not in METHOD_TYPE_NAMES:
                raise AttributeError("it is not a plain method")
        else:
            self.original = getattr(owner, name)
        self.wrapper: Any = None

    def apply(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        setattr(self.owner, self.name, wrapper)

    def restore(self) -> None:
        # If someone has patched over the wrapper, it stays beneath theirs and only calls through.
        if self.wrapper is not None and vars(self.owner).get(self.name) is self.wrapper:
            if self.own_value is INHERITED:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, self.own_value)


class Hooks:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.stop_note: str | None = None
        self._patches: list[Patch] = []
        self._whole_batches: set[Hashable] = set()
        self._patching = _thread.RLock()
        tracker.bursts.on_start = tracker.tap.on_start = self._watch_other_profilers
        tracker.trial.install = self.install

    def hook(self, adapter: Any, server: Any) -> None:
        self.tracker.describe(**adapter.describe(server))
        self.install(adapter.hooks(server, self))

    def explain(self, error: BaseException) -> str:
        return describe_error(error)

    def install(self, hooks: Iterable[Hook]) -> None:
        """An adapter may call this again from a hook, for what it can only find later."""
        try:
            self._install_all(hooks, batch=None)
        except BaseException as error:
            if is_interruption(error):  # a phase that lacks its hook would be shown as 0
                self.tracker.notice(HALF_INSTALLED, ALL_PARTS)
            raise

    def install_once(self, batch: Hashable, hooks: Callable[[], Iterable[Hook]]) -> None:
        """For a hook to call on each step. If a signal interrupts it, the next call starts over."""
        if batch not in self._whole_batches:
            self._put_in_whole(batch, hooks(), self._install_all)

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """For the probe's own needs. It is restored with the rest."""
        with self._patching:
            if self.stop_note is None:
                self._patches.append(patch := Patch(owner, name))
                patch.apply(value)

    def stop(self, note: str) -> None:
        """Restore every attribute. Calls that are under way finish as if never hooked."""
        self.tracker.trial.abandon()
        self.tracker.bursts.abandon()
        self.tracker.tap.end()
        with self._patching:
            if self.stop_note is None:
                self.stop_note = note
            self.tracker.stamper.active = False
            self._restore(self._patches)
            self._patches.clear()
        self.tracker.bursts.on_start = self.tracker.tap.on_start = None

    def stop_in_fork(self) -> None:
        self.tracker.bursts.burst = None  # the parent's
        self.tracker.tap.forget_in_fork()
        self._patching = _thread.RLock()  # its holder was left behind in the parent
        self.stop("")

    def _restore(self, patches: Iterable[Patch]) -> None:
        for patch in reversed(list(patches)):
            try:
                patch.restore()
            except Exception as error:  # its wrapper only calls through now, and the rest must go
                if is_interruption(error):
                    raise
            patch.wrapper = None  # a cycle would keep both until a full collection

    def _watch_other_profilers(self) -> None:
        profiler = sys.modules["torch.autograd.profiler"].profile
        names = (name for name in ("__enter__", "_prepare_trace") if hasattr(profiler, name))
        hooks = (Watch(profiler, name, self._make_way) for name in names)
        self._put_in_whole("profilers", hooks, self._put_in)

    def _make_way(self, *_: object, **__: object) -> None:
        self.tracker.bursts.make_way()
        self.tracker.tap.make_way()

    def _explain_failure(self, error: Exception) -> str:
        return describe_error(error)

    def _failure_in(self, error: BaseException) -> Exception | None:
        """None where it is the server's to receive."""
        return error if isinstance(error, Exception) and not is_interruption(error) else None

    def _install_all(self, hooks: Iterable[Hook], batch: Hashable) -> None:
        if self.tracker.facts.get("device", "cpu") != "cpu":
            self._put_in(start_device_timing(self.tracker), batch)
        if self.tracker.device is not None:
            self._put_in_whole("graphs", graph_hooks(self.tracker), self._put_in)
        self._put_in(hooks, batch)

    def _put_in_whole(
        self, batch: Hashable, hooks: Iterable[Hook], put_in: Callable[..., None]
    ) -> None:
        with self._patching:
            if batch not in self._whole_batches:
                self._restore(patch for patch in self._patches if patch.batch == batch)
                put_in(hooks, batch)
                self._whole_batches.add(batch)

    def _put_in(self, hooks: Iterable[Hook], batch: Hashable) -> None:
        is_on_host = self.tracker.facts.get("device", "cpu") == "cpu"
        for hook in hooks:
            if isinstance(hook, Absent):
                self.tracker.notice(hook.reason, hook.parts)
            elif _parts_served(hook) == Part.COLLECTIVES and not is_on_host:
                self.tracker.notice(HIDDEN_COLLECTIVES, Part.COLLECTIVES)
            elif not _parts_served(hook) or _parts_served(hook) & self.tracker.stamper.measured:
                self._install(hook, batch)

    def _install(self, hook: Patching, batch: Hashable) -> None:
        def absorbs(error: BaseException) -> bool:
            if (failure := self._failure_in(error)) is None:
                return False
            try:
                cause = self._explain_failure(failure)
                self._lose(hook, f"the hook on {_label(hook)} failed ({cause})")
                patch.restore()
            except Exception as further:
                if is_interruption(further):  # the hook is still in, and will fail again
                    raise
                self.stop(f"the hook on {_label(hook)} failed")
            return True

        with self._patching:
            if self.stop_note is not None:
                return
            try:
                self._patches.append(patch := Patch(hook.owner, hook.name, batch))
                if isinstance(hook, Replace):
                    patch.apply(hook.value)
                else:
                    wrapper = guard(patch.original, hook, self.tracker, absorbs)
                    # Engines inspect the signatures of their own methods.
                    patch.apply(functools.update_wrapper(wrapper, patch.original))
            except (AttributeError, TypeError) as error:
                if is_interruption(error):
                    raise
                self._lose(hook, f"this version of the engine has no {_label(hook)} to hook")

    def _lose(self, hook: Patching, reason: str) -> None:
        if _parts_served(hook):
            self.tracker.notice(reason, _parts_served(hook))
            self.tracker.discard()
        else:
            self.stop(reason)


def start_device_timing(steps: Tracker) -> Iterator[Absent]:
    """Gives what cannot be timed there."""
    if steps.facts.get("rank", 0) is None:
        return  # this process only schedules
    kind, _, index = str(steps.facts["device"]).partition(":")
    if kind != "cuda":  # ROCm builds of torch say "cuda" too
        yield Absent(ALL_PARTS, f"the model runs on {kind}, {ONLY_LAUNCHES}")
        return
    if max(steps.facts.get("ranks") or 1, rank_and_world_size()[1]) > 1:
        yield Absent(Part.COLLECTIVES, HIDDEN_COLLECTIVES)
    if steps.device is None:
        if index.isdecimal():
            steps.gpu_index = int(index)
        steps.time_on_device()


def graph_hooks(steps: Tracker) -> Iterator[Hook]:
    def see_capture(*_: Any, **__: Any) -> None:
        steps.lane.measured = 0  # or one that lies wholly inside a phase would be timed as that
        if (windows := steps.tap.windows) is not None:
            windows.begin_capture()

    def see_end_of_capture(*_: Any) -> None:
        if (windows := steps.tap.windows) is not None:
            windows.end_capture()

    if graph := look_up(sys.modules.get("torch.cuda"), "CUDAGraph"):
        yield Watch(graph, "replay", steps.stamper.count_replay, serves=Part.VERIFY)
        yield Watch(graph, "capture_begin", see_capture, serves=Part.VERIFY)
        yield Watch(graph, "capture_end", after=see_end_of_capture, serves=Part.VERIFY)
