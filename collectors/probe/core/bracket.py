"""What one hook does before and after a call of the server's, and the time that this takes."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.core.stamper import Stamper

Callback = Callable[..., Any] | None


class Bracket:
    """It times the call as `phase`. Where that is HOST, it runs the callbacks instead."""

    def __init__(self, stamper: Stamper, phase: int, before: Callback, after: Callback, /) -> None:
        self._stamper, self._phase, self._before, self._after = stamper, phase, before, after

    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
        """Gives what `close` needs. The bracket itself stands for "do nothing"."""
        stamper, carried = self._stamper, None
        if not stamper.active:
            return self
        start_ns = monotonic_ns()
        if self._phase:
            carried = None if stamper.enter(self._phase) else self
        elif self._before is not None:
            carried = self._before(*args, **kwargs)
        stamper._lanes.lane.probe_ns += monotonic_ns() - start_ns + stamper.passage_ns
        return carried

    def close(self, result: Any, carried: Any, /) -> None:
        stamper = self._stamper
        if carried is self or not stamper.active or not (self._phase or self._after is not None):
            return
        start_ns = monotonic_ns()
        if self._after is None:
            stamper.leave()
        else:
            self._after(result, carried)
        stamper._lanes.lane.probe_ns += monotonic_ns() - start_ns
