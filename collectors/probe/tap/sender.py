"""From CUPTI's buffers to the ring, on the probe's thread. The C code runs without the GIL."""

from __future__ import annotations

from collections.abc import Callable
from struct import Struct
from typing import Any

from specprof.collectors.probe.ring import KERNEL_NAME, KERNEL_SUMS, Ring
from specprof.collectors.probe.tap.library import Tap, TapError
from specprof.collectors.probe.tap.sums import HEADER_FIELDS, PREFIX_FIELDS
from specprof.collectors.probe.tap.windows import LOST_RECORDS, Windows

PREFIX, HEADER = Struct(f"{len(PREFIX_FIELDS)}n"), Struct(f"{len(HEADER_FIELDS)}n")


class Sender:
    def __init__(
        self, tap: Tap, next_record: Any, ring: Ring, send: Callable[[int, bytes], None]
    ) -> None:
        self._tap, self._next_record, self._ring, self._send = tap, next_record, ring, send
        self._unsent_names: list[str] = []

    def send_finished_steps(self, windows: Windows) -> None:
        # Read before decoding, so that the records which they promise are among the rows.
        flushed, delivered = windows.flushed, windows.delivered
        self._unsent_names += self._tap.decode(self._next_record)
        if self._tap.lost_records.value:
            raise TapError(LOST_RECORDS)
        # The other half of the ring stays free for steps.
        while self._unsent_names and not self._ring.is_half_full():
            self._send(KERNEL_NAME, self._unsent_names.pop(0).encode(errors="replace"))
        while windows.unsent and not (self._unsent_names or self._ring.is_half_full()):
            step = windows.unsent[0]
            # While tracing goes on, CUPTI keeps its newest buffer. A later kernel shows that
            # this step's are not in it.
            has_later = 0 < (self._tap.last_decoded_launch.value - step.edges[-1]) % 2**32 < 2**31
            if not (step.serial <= delivered or (step.serial <= flushed and has_later)):
                return
            sums = self._tap.sum_step(step.edges, step.follows_last, step.wants_every_kernel)
            windows.unsent.popleft()
            header = dict(zip(HEADER_FIELDS, HEADER.unpack_from(sums), strict=True))
            if header["untimed_kernels"]:
                raise TapError("CUPTI gave kernels without valid timestamps")
            if step.follows_last and step.is_whole and not header["is_too_large"]:
                self._send(KERNEL_SUMS, PREFIX.pack(step.serial, step.replays) + sums)
