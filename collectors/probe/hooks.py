"""Putting an adapter's hooks in and taking them out again."""

from __future__ import annotations

import _thread
import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from specprof.collectors.probe.declare import Absent, Collective, Hook, Timed, Wait, Watch
from specprof.collectors.probe.mistakes import describe_error
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.wrappers import callbacks, guard
from specprof.records import ALL_PARTS, Part

INHERITED = object()
# A method's exact type differs between Python and pybind11 classes.
METHOD_TYPE_NAMES = (FunctionType.__name__, "instancemethod")


def _label(hook: Watch | Timed | Collective | Wait) -> str:
    owner = hook.owner
    if owner is None:
        return hook.name
    named = owner if isinstance(owner, (type, type(sys))) else type(owner)
    return f"{named.__name__}.{hook.name}"


def _parts_served(hook: Watch | Timed | Collective | Wait) -> int:
    if isinstance(hook, Watch):
        return hook.serves
    return Part[hook.phase.name] if isinstance(hook, Timed) else Part.COLLECTIVES


class Patch:
    """One replaced attribute."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.own_value = vars(owner).get(name, INHERITED)
        if isinstance(owner, type):
            found = (vars(base)[name] for base in owner.__mro__ if name in vars(base))
            self.original: Any = next(found, None)
            if type(self.original).__name__ not in METHOD_TYPE_NAMES:
                raise AttributeError("it is not a plain method")
        else:
            self.original = getattr(owner, name)
        self.wrapper: Callable[..., Any] | None = None

    def apply(self, wrapper: Callable[..., Any]) -> None:
        # Engines inspect the signatures of their own methods.
        self.wrapper = functools.update_wrapper(wrapper, self.original)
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
        self._patching = _thread.RLock()

    def hook(self, adapter: Any, server: Any) -> None:
        self.tracker.describe(**adapter.describe(server))
        self.install(adapter.hooks(server, self))

    def explain(self, error: BaseException) -> str:
        return describe_error(error)

    def install(self, hooks: Iterable[Hook]) -> None:
        """An adapter may call this again from a hook, for what it can only find later."""
        device = self.tracker.facts.get("device", "cpu")
        if device != "cpu":
            self.tracker.notice(
                f"the model runs on {device}, where a host timer sees only the launch of the "
                "work, and this version of specprof has no device clock",
                ALL_PARTS,
            )
        for hook in hooks:
            if isinstance(hook, Absent):
                self.tracker.notice(hook.reason, hook.parts)
            elif not _parts_served(hook) or _parts_served(hook) & self.tracker.measured:
                self._install(hook)

    def stop(self, note: str) -> None:
        """Restore every attribute. Calls that are under way finish as if never hooked."""
        self.tracker.active = False
        with self._patching:
            if self.stop_note is None:
                self.stop_note = note
            while self._patches:
                try:
                    self._patches.pop().restore()
                except Exception:
                    continue  # its wrapper only calls through now, and the rest must still go

    def stop_in_fork(self) -> None:
        self._patching = _thread.RLock()  # its holder was left behind in the parent
        self.stop("")

    def _explain_failure(self, error: Exception) -> str:
        return describe_error(error)

    def _install(self, hook: Watch | Timed | Collective | Wait) -> None:
        def failed(error: Exception) -> None:
            try:
                patch.restore()
                cause = self._explain_failure(error)
                self._lose(hook, f"the hook on {_label(hook)} failed ({cause})")
            except Exception:
                self.stop(f"the hook on {_label(hook)} failed")

        with self._patching:
            if self.stop_note is not None:
                return
            try:
                patch = Patch(hook.owner, hook.name)
                before, after = callbacks(hook, self.tracker)
                patch.apply(guard(patch.original, before, after, self.tracker, failed))
            except (AttributeError, TypeError):
                self._lose(hook, f"this version of the engine has no {_label(hook)} to hook")
            else:
                self._patches.append(patch)

    def _lose(self, hook: Watch | Timed | Collective | Wait, reason: str) -> None:
        if _parts_served(hook):
            self.tracker.notice(reason, _parts_served(hook))
            self.tracker.discard()
        else:
            self.stop(reason)
