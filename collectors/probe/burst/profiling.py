"""One run of torch's profiler over a few steps: the only view of what runs inside a CUDA graph.

The profiler belongs to the thread that started it, so it starts and stops on the model's. The
trace goes to specprof unread, from the probe's own thread.
"""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO

from specprof.collectors.probe.burst.support import (
    Idling,
    call_on_main_thread,
    is_main_thread,
    needed_bytes,
    refusal,
    roomy_folder,
)
from specprof.collectors.probe.interruptions import INTERRUPTED, NO_WAIT, is_interruption
from specprof.records import ABSENT, Phase

LONGEST_BURST_S = 30.0
MOST_STEPS_AHEAD = 10  # unprofiled, to compare the steps after the burst with
MOST_STEPS_AWAITED = 100
LONGEST_STEP_S = 1.0
# The first step is unreliable, ranks may start a step apart, and the last result may be late.
SPARE_STEPS = 3
CHUNK_BYTES = 256 * 1024
WAITING, RUNNING, CHANGING, ENDED = range(4)


class Burst:
    def __init__(
        self, steps: int, gpu_index: int | None, idling: Idling, facts: Mapping[str, Any]
    ) -> None:
        import zlib  # only a burst needs it, and a Python may be built without

        self.state = WAITING
        self.outcome: dict[str, Any] = {}
        self.is_wanted = True  # or else its trace is not even written
        self._steps, self._gpu_index, self._on_gpu = steps, gpu_index, gpu_index is not None
        self._facts = facts
        self._folder: str | None = None  # for its trace
        self._unclaimed = _thread.allocate_lock()  # it either starts or is called off
        self._ahead = min(steps, MOST_STEPS_AHEAD)
        self._thread = self._started = 0
        self._deadline = self._stall_s = 0.0
        self._end_reason = ""
        self._idling, self._is_main_thread = idling, is_main_thread()
        # Only a main thread that goes on running Python can be called back to stop it.
        self._outlasts_idling = idling is Idling.WAKEFUL and self._is_main_thread
        self._is_idle = self._has_idled = self._is_end_queued = False
        self._stepped_at = 0.0
        self._profiler: Any = None
        self._is_half_started = False
        self._annotations: list[Any] = []
        self._trace: BinaryIO | None = None
        self._packer = zlib.compressobj(1, wbits=31)

    @property
    def is_profiling(self) -> bool:
        return self._thread != 0 and self.state != ENDED and not self._is_half_started

    def next_step(self) -> int:
        """Between two steps. Gives the coming step's number within the burst, or ABSENT."""
        if self.state == WAITING and self._is_time_to_start():
            self._start()
        if not self._is_mine():
            return ABSENT
        self._is_idle, self._stepped_at = False, time.monotonic()
        self._close_annotations(0)
        if self._started == self._steps + SPARE_STEPS:
            self._end_reason = self._end_reason or "it had all its steps"
        if self._is_due():
            self._stop()
            return ABSENT
        self._annotate(f"step {self._started}")
        self._started += 1
        return self._started - 1

    def idle(self) -> None:
        if self.state == WAITING:
            self._is_idle = self._has_idled = True
        elif self._is_mine():
            self._close_annotations(0)
            self._is_idle = True
            if not self._outlasts_idling:
                self._end_reason = self._end_reason or "the server went idle"
            if self._is_due():
                self._stop()

    def enter(self, phase: int) -> None:
        if self._is_mine() and self._annotations:
            self._annotate(Phase(phase).name.lower())

    def leave(self) -> None:
        if self._is_mine():
            self._close_annotations(1)

    def end(self, reason: str) -> bool:
        """From any thread. True once the burst is over, or sure to be before the next step."""
        self._end_reason = self._end_reason or reason
        if self._unclaimed.acquire(False):
            self._give_up(f"it had not started when {reason}")
        elif self._is_mine() and self._is_due():
            self._stop()
        elif self.state == RUNNING and self._thread not in sys._current_frames():
            self._give_up("the thread that ran the model ended")
        elif self.state == RUNNING and self._is_main_thread and not self._is_end_queued:
            # A busy server's next hook does it, between two steps.
            is_quiet = self._is_idle or time.monotonic() - self._stepped_at > LONGEST_STEP_S
            if is_quiet or self._is_mine():
                self._is_end_queued = call_on_main_thread(self._end_if_possible)
        # In a graph capture it cannot stop yet, and its own thread must not wait for that.
        return self.state == ENDED or self._is_end_queued or self._is_mine()

    def watch_deadline(self) -> None:
        """On the probe's thread. An idle server calls no hook that would notice."""
        if self.state == RUNNING and self._is_due():
            self.end(self._end_reason)

    def next_chunk(self) -> bytes | None:
        """The trace, gzipped, piece by piece; None after the last."""
        if self._trace is None:
            return None
        if text := self._trace.read(CHUNK_BYTES):
            return self._packer.compress(text)
        self.drop_trace()
        return self._packer.flush()

    def drop_trace(self) -> None:
        trace, self._trace = self._trace, None
        if trace is not None:
            trace.close()

    def _is_time_to_start(self) -> bool:
        self._ahead -= 1
        was_idle, self._is_idle = self._is_idle, False
        # If idle time will end it, and there is some, a new stretch of work is the longest.
        is_awaiting = self._has_idled and not (was_idle or self._outlasts_idling)
        return self._ahead < (-MOST_STEPS_AWAITED if is_awaiting else 0)

    def _end_if_possible(self) -> bool:
        self.end(self._end_reason)
        return self.state == ENDED

    def _is_mine(self) -> bool:
        return self.state == RUNNING and self._thread == _thread.get_ident()

    def _is_due(self) -> bool:
        if time.monotonic() > self._deadline:
            self._end_reason = self._end_reason or f"its {LONGEST_BURST_S:.0f} s were over"
        if self._end_reason and self._on_gpu and self._is_mine():
            return not sys.modules["torch"].cuda.is_current_stream_capturing()  # stopping waits
        return bool(self._end_reason)

    def _start(self) -> None:
        thread, began = _thread.get_ident(), time.monotonic()
        [is_claimed] = map(self._unclaimed.acquire, NO_WAIT)
        try:
            if not is_claimed:
                return
            self.state = CHANGING
            if reason := self._refusal():
                self._give_up(reason)
                return
            profilers = sys.modules["torch.autograd.profiler"]
            device = {"use_device": "cuda"} if self._on_gpu else {}
            self._profiler = profilers.profile(use_kineto=True, **device)
            self._is_half_started = True
            self._profiler.__enter__()
            self._is_half_started = False
            self._stepped_at = time.monotonic()
        except BaseException as error:
            if not is_claimed:
                raise
            self._thread, self.state = thread, RUNNING
            if isinstance(error, Exception) and not is_interruption(error):
                self._give_up(f"torch's profiler did not start ({type(error).__name__})")
                return
            self._call_off()
            raise
        self._deadline, self._stall_s = self._stepped_at + LONGEST_BURST_S, self._stepped_at - began
        self._thread, self.state = thread, RUNNING

    def _call_off(self) -> None:
        """Torch's profiler is in an unknown state, which the next `_stop` clears up."""
        self.is_wanted, self._end_reason = False, INTERRUPTED
        self.outcome["problem"] = f"{INTERRUPTED}; try again"

    def _refusal(self) -> str:
        if reason := refusal(self._on_gpu, self._idling, self._facts.get("settings", {})):
            return reason
        size_bytes = needed_bytes(self._steps + SPARE_STEPS, self._facts)
        self._folder = roomy_folder(size_bytes)
        if self._folder is None:
            return (
                f"the server has no temporary folder with {size_bytes >> 20:,} MiB free for its "
                "ranks' traces; make room, or ask for fewer steps"
            )
        return ""

    def _stop(self) -> None:
        began = time.monotonic()
        self.state = CHANGING
        try:
            try:
                self._close_annotations(0)
            finally:
                self._stop_profiler()
            if self.is_wanted:
                self._export()
            self._stall_s += time.monotonic() - began
        except BaseException as error:
            self.state = RUNNING
            if not isinstance(error, Exception) or is_interruption(error):
                self._call_off()
                raise
            self.outcome["problem"] = f"its trace could not be written ({type(error).__name__})"
        self.outcome |= {"stall_ms": self._stall_s * 1000, "ended": self._end_reason}
        self._profiler, self.state = None, ENDED

    def _stop_profiler(self) -> None:
        if self._profiler is None:
            return
        torch = sys.modules["torch"]
        if self._is_half_started and not torch.autograd._profiler_enabled():
            self._profiler.entered = False
            self._profiler.__enter__()  # one that was only prepared would go on tracing
        self._is_half_started = False
        if torch.autograd._profiler_enabled():
            # Stopping waits for the current device, which must be the model's.
            with torch.cuda.device(self._gpu_index) if self._on_gpu else nullcontext():
                self._profiler.__exit__(None, None, None)
        else:  # it was interrupted before it could clear torch's flag
            sys.modules["torch.autograd.profiler"]._run_on_profiler_stop()

    def _export(self) -> None:
        """torch can write a trace only to a named file. It is unlinked as soon as it is open."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="specprof-", dir=self._folder) as folder:
            path = os.path.join(folder, "trace.json")
            self._profiler.export_chrome_trace(path)
            self._trace = open(path, "rb")  # noqa: SIM115

    def _give_up(self, problem: str) -> None:
        self.outcome["problem"], self._profiler, self.state = problem, None, ENDED

    def _annotate(self, name: str) -> None:
        annotation = sys.modules["torch.autograd.profiler"].record_function(f"specprof {name}")
        self._annotations.append(annotation.__enter__())

    def _close_annotations(self, kept: int) -> None:
        while len(self._annotations) > kept:
            self._annotations.pop().__exit__(None, None, None)
