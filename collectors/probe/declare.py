"""The words in which an adapter says where to hook. docs/reference/adapters.md explains them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from specprof.collectors.probe.core.reach import WHOLE_CALL
from specprof.records import Phase

PIPELINED = "the stages of a pipeline-parallel server are not timed"


class Watch(NamedTuple):
    """Run `before(*args, **kwargs)` ahead of a call, and `after(result, before's value)`."""

    owner: Any
    name: str
    before: Callable[..., Any] | None = None
    after: Callable[[Any, Any], object] | None = None
    serves: int = 0  # the parts that are absent without it; 0 means that nothing works without it


class Timed(NamedTuple):
    """Count a call's time as a phase."""

    owner: Any
    name: str
    phase: Phase
    reach: int = WHOLE_CALL  # for the built-in adapters


class Collective(NamedTuple):
    """Time a collective. `read(args, kwargs)` gives (group, group size, bytes, is async)."""

    owner: Any
    name: str
    op: int
    read: Callable[[tuple[Any, ...], dict[str, Any]], tuple[int, int, int, bool]]


class Wait(NamedTuple):
    """Time the wait for an asynchronous collective."""

    owner: Any
    name: str


class Replace(NamedTuple):
    """Give an attribute another value for the length of the attach."""

    owner: Any
    name: str
    value: Any
    serves: int


class Absent(NamedTuple):
    """Say that some parts cannot be timed in this server, and why."""

    parts: int
    reason: str


Patching = Watch | Timed | Collective | Wait | Replace
Hook = Patching | Absent


class Signature(NamedTuple):
    """How an engine's processes look from outside. Titles and commands match from their start."""

    rank_title: str = ""  # a `replica` group, here or below, has a data-parallel replica's number
    head_title: str = ""  # the process that schedules, where that is not a rank
    helper_title: str = ""
    launch_command: str = ""
    libraries: tuple[str, ...] = ()  # for engines without titles: all of these are mapped


def self_of_running(function_name: str, module_prefix: str) -> Any:
    """The `self` of a method that some thread is in. A frozen heap hides it from `gc`.

    The method's name and its module's both match from their start.
    """
    for top in sys._current_frames().values():
        frame: Any = top
        while frame is not None:
            if frame.f_code.co_name.startswith(function_name) and str(
                frame.f_globals.get("__name__")
            ).startswith(module_prefix):
                variables = frame.f_locals
                found = variables.get("self")
                if type(variables) is dict:
                    # Before 3.13 this is a snapshot that the frame keeps. In a loop that
                    # never returns, it would keep one step's tensors alive for ever.
                    variables.clear()
                return found
            frame = frame.f_back
    return None


def look_up(owner: Any, *paths: str) -> Any:
    """The value at the first of the dotted paths that this version has, or None.

    A hook on None costs only the part that it would have timed.
    """
    for path in paths:
        found = owner
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is not None:
            return found
    return None


def name_on(owner: Any, *names: str) -> str:
    """The name that a method has in this version. Without any, the first: its hook says so."""
    return next((name for name in names if hasattr(owner, name)), names[0])


def allowed_settings(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """The named settings, where they are plain values. Nothing else leaves the server."""
    values = {name: getattr(source, name, None) for name in names}
    return {k: v for k, v in values.items() if type(v) in (bool, int, float, str)}
