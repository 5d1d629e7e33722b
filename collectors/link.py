"""specprof's end of the memory shared with one probe."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO

import psutil

from specprof.collectors.inject.door import DoorClosed, Visit
from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.messages import Counts, Timing, decode_counts, decode_facts, decode_timing
from specprof.collectors.probe import ring
from specprof.collectors.processes import is_alive
from specprof.recording.facts import plain_text

LARGEST_TRACE_BYTES = 2**30  # gzipped


class Link:
    def __init__(
        self, process: psutil.Process, fd: int, on_close: Callable[[], object] = bool
    ) -> None:
        self.process = process
        self.rank: int | None = None
        self.replica = 0
        self.gpu = ""  # its UUID
        self.burst_outcome: dict[str, Any] | None = None  # it follows the trace's last piece
        self._trace: BinaryIO | None = None
        self.state = ring.ARMED
        self._fd, self._on_close = fd, on_close
        self._ring = ring.Ring(fd)
        self._beats = self._orders = 0

    def receive(self) -> list[Counts | Timing | dict[str, Any]]:
        """Take the new records, and show the probe that specprof lives."""
        self._beats += 1
        self._ring.words[ring.HEARTBEAT] = self._beats
        # Read first, so that everything which the probe said before this state is in hand.
        self.state = self._ring.words[ring.STATE]
        messages: list[Counts | Timing | dict[str, Any]] = []
        for kind, body in self._ring.read():
            if kind == ring.COUNTS:
                messages.append(decode_counts(body))
            elif kind == ring.TIMING:
                messages.append(decode_timing(body))
            elif kind == ring.TRACE:
                self._keep_trace(body)
            else:
                messages.append(facts := decode_facts(body))
                if type(facts.get("rank")) is int and 0 <= facts["rank"] < 2**20:
                    self.rank = facts["rank"]
                if isinstance(facts.get("gpu"), str):
                    self.gpu = facts["gpu"]
                if isinstance(facts.get("burst"), dict) and self.burst_outcome is None:
                    self.burst_outcome = facts["burst"]
        return messages

    def order_burst(self, steps: int) -> None:
        """0 ends the one that was ordered."""
        self._ring.words[ring.BURST_STEPS] = steps
        if steps:
            self.forget_burst()
            self._trace = tempfile.TemporaryFile()  # noqa: SIM115
            self._ring.words[ring.BURST_ORDERS] = self._orders = self._orders + 1

    def rewound_trace(self) -> BinaryIO:
        assert self._trace is not None
        trace, self._trace = self._trace, None
        trace.seek(0)
        return trace

    def forget_burst(self) -> None:
        if self._trace is not None:
            self._trace.close()
        self._trace = self.burst_outcome = None

    def _keep_trace(self, piece: bytes) -> None:
        if self._trace is not None and self.burst_outcome is None:
            try:
                if self._trace.tell() > LARGEST_TRACE_BYTES:
                    raise OSError(0, "it is too large")
                self._trace.write(piece)
            except OSError as error:
                self.burst_outcome = {"problem": f"its trace could not be kept: {error.strerror}"}

    @property
    def dropped_steps(self) -> int:
        return max(self._ring.words[ring.DROPPED_COUNTS], self._ring.words[ring.DROPPED_TIMINGS])

    @property
    def note(self) -> str:
        """Why the probe left, or could not start."""
        return plain_text(self._ring.note)

    def is_alive(self) -> bool:
        return is_alive(self.process)

    def ask_to_stop(self) -> None:
        self._ring.words[ring.STOP] = 1

    def has_hooks(self) -> bool:
        return self._ring.words[ring.STATE] == ring.HOOKED and self.is_alive()

    def close(self) -> None:
        self._on_close()
        self._ring.close()
        os.close(self._fd)


def open_link(process: psutil.Process, adapter: Adapter, wake: bool, ring_bytes: int) -> Link:
    """Through the door if `specprof run` left one, or else by ptrace, which `run` never uses."""
    try:
        visit = Visit(process, adapter, wake, ring_bytes)
    except DoorClosed:
        if adapter.is_launch:
            raise
        return Link(process, inject(process.pid, adapter, wake, ring_bytes))
    return Link(process, visit.fd, visit.close)
