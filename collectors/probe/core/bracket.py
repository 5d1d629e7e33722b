"""One of the server's calls, with what its hook does before and after, and the time that takes.

The only exceptions that leave it are the server's: the original's, and its signal handlers'.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic_ns
from typing import Any, Protocol

from specprof.collectors.probe.core.lane import SAMPLE
from specprof.collectors.probe.core.reach import (
    AMID_SAMPLING,
    FROM_CALL_ON,
    UNTIL_RETURN,
    WHOLE_CALL,
)
from specprof.collectors.probe.core.stamper import Stamper

Function = Callable[..., Any]


class Mishaps(Protocol):
    def absorbs(self, error: BaseException, /) -> bool:
        """For one that has left the hook's own work. False if the server must receive it."""

    def drop_step(self) -> None:
        """The original has raised."""


class Bracket:
    """It times the call as `phase`. Where that is HOST, it runs the callbacks instead."""

    def __init__(
        self,
        stamper: Stamper,
        mishaps: Mishaps,
        original: Function,
        phase: int,
        before: Function | None,
        after: Function | None,
        reach: int = WHOLE_CALL,
        /,
    ) -> None:
        self._stamper, self._mishaps, self._original = stamper, mishaps, original
        self._phase, self._reach, self._before, self._after = phase, reach, before, after

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        """Each `except` first marks the step, since a signal may also interrupt what follows."""
        stamper = self._stamper
        try:
            lane = stamper.lanes.lane if stamper.active else None
        except BaseException as error:  # a thread's first call makes its lane
            lane = None
            if not self._mishaps.absorbs(error):
                raise
        if lane is None:
            return self._original(*args, **kwargs)
        carried, is_open, reach = None, True, self._reach
        is_amid_sampling = reach == AMID_SAMPLING and lane.phase == SAMPLE
        try:
            start_ns = monotonic_ns()
            if is_amid_sampling:
                stamper.leave()
            if self._phase:
                if reach != UNTIL_RETURN:
                    is_open = stamper.enter(self._phase) and reach != FROM_CALL_ON
            elif self._before is not None:
                carried = self._before(*args, **kwargs)
            spent_ns = monotonic_ns() - start_ns
            lane.probe_ns += spent_ns + stamper.passage_ns
        except BaseException as error:
            lane.is_torn, is_open = True, False
            if not self._mishaps.absorbs(error):
                raise
        try:
            result = self._original(*args, **kwargs)
        except BaseException:
            lane.is_torn = True
            self._mishaps.drop_step()
            raise
        if is_open and stamper.active and (self._phase or self._after is not None):
            try:
                start_ns = monotonic_ns()
                if self._phase:
                    if reach != UNTIL_RETURN or lane.phase == self._phase:
                        stamper.leave()
                    if is_amid_sampling:
                        stamper.enter(SAMPLE)
                elif self._after is not None:
                    self._after(result, carried)
                spent_ns = monotonic_ns() - start_ns
                lane.probe_ns += spent_ns
            except BaseException as error:
                lane.is_torn = True
                if not self._mishaps.absorbs(error):
                    raise
        return result
