"""Taking specprof's order for continuous kernels from the ring, and telling what came of it."""

from __future__ import annotations

import _thread
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from specprof.collectors.probe.declare import look_up
from specprof.collectors.probe.hazards import other_tool_hazard, stall_hazard
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.libraries import NotLoaded, unpacked
from specprof.collectors.probe.ring import FACTS, WINDOW_ORDER, Ring

if TYPE_CHECKING:
    from specprof.collectors.probe.tap.windows import Windows

LONGEST_STALL_S = 60.0  # allowed for; unlike a burst, a window writes no trace


class TapOrders:
    """It runs once an attach. Until it is ordered, none of the tap's code is even loaded."""

    def __init__(self, ring: Ring, send: Callable[[int, bytes], None]) -> None:
        self.windows: Windows | None = None
        self.packed_image: str | None = None  # the compiled tap, compressed and in Base64
        self.on_start: Callable[[], None] | None = None
        self._ring, self._send = ring, send
        self._tending = _thread.RLock()
        self._is_spent = self._has_told_stall = False

    def tend(self, gpu_index: int | None, settings: dict[str, Any]) -> None:
        """On the probe's thread. There is no `gpu_index` until CUDA events time the steps."""
        is_ordered = self._ring.words[WINDOW_ORDER]
        if self._is_spent or not (is_ordered or self.windows):
            return
        from specprof.collectors.probe.tap.windows import described

        with self._tending:
            try:
                if self.windows is not None:
                    self._pass_on(self.windows)
                elif gpu_index is not None and not self._is_spent:
                    self._start(gpu_index, settings)
            except Exception as error:
                self.end(described(error))
            if self.windows is not None and (self.windows.problem or not is_ordered):
                self.end()

    def make_way(self) -> None:
        """The server is starting a profiler of its own, which needs CUPTI."""
        if (windows := self.windows) is not None:
            windows.stop("the server started its own profiler")
            windows.leave()

    def end(self, problem: str = "") -> None:
        """From any thread, and before the hooks go. It takes up to a second."""
        with self._tending:
            windows, was_spent, self._is_spent = self.windows, self._is_spent, True
            if windows is None and (was_spent or not problem):
                return
            if windows is not None:
                problem = self._wind_up(windows, problem)
            self._report(problem=problem)

    def forget_in_fork(self) -> None:
        """The tap is the parent's, and so is any thread that held the lock."""
        self.windows, self._tending = None, _thread.RLock()

    def _wind_up(self, windows: Windows, problem: str) -> str:
        from specprof.collectors.probe.tap.windows import described

        windows.stop(problem)
        try:
            windows.leave()
            if not windows.problem:
                self._pass_on(windows)
        except Exception as error:
            if is_interruption(error):  # the probe's thread will wind it up
                raise
            windows.stop(described(error))
        self.windows = None
        self._tap.reset()
        return windows.problem

    def _start(self, gpu_index: int, settings: dict[str, Any]) -> None:
        from specprof.collectors.probe.tap.cupti import Cupti
        from specprof.collectors.probe.tap.library import Tap, TapError
        from specprof.collectors.probe.tap.sender import Sender
        from specprof.collectors.probe.tap.windows import Windows

        torch, words = sys.modules["torch"], self._ring.words
        if hazard := stall_hazard(settings, longest_stall_s=LONGEST_STALL_S):
            raise TapError(hazard)
        if look_up(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled"):
            raise TapError("another profiler is running in the server; stop that one first")
        if hazard := other_tool_hazard():
            raise TapError(hazard)
        try:
            self._tap = tap = Tap(unpacked(self.packed_image))
        except NotLoaded as error:
            raise TapError(f"{error}; use --kernels 20") from None
        cupti = Cupti(tap, torch)
        self._sender = Sender(tap, cupti.next_record, self._ring, self._send)
        self._report(cupti=cupti.version)
        if self.on_start is not None:
            self.on_start()
        self.windows = Windows(tap, cupti, torch.cuda, gpu_index, lambda: words[WINDOW_ORDER] - 1)

    def _pass_on(self, windows: Windows) -> None:
        if windows.stall_ms is not None and not self._has_told_stall:
            self._has_told_stall = True
            self._report(stall_ms=windows.stall_ms)
        windows.flush()
        self._sender.send_finished_steps(windows)

    def _report(self, **news: object) -> None:
        self._send(FACTS, json.dumps({"continuous": news}).encode())
