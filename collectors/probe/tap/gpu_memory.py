"""Watching for a leak of GPU memory under tracing, which one release of CUPTI is known to have."""

from __future__ import annotations

import time
from typing import Any

from specprof.collectors.probe.tap.library import TapError

MIB = 2**20
LEAST_FREE_BYTES = 256 * MIB
MOST_TAKEN_BYTES = 128 * MIB  # CUPTI's own buffers take about a fifth of this
CHECK_INTERVAL_S = 1.0


class GpuMemory:
    def __init__(self, cuda: Any, gpu_index: int) -> None:
        self._cuda, self._gpu_index = cuda, gpu_index
        self._room_at_start_bytes, self._checked_at = 0, 0.0

    def start(self) -> None:
        free_bytes, self._room_at_start_bytes = self._free_and_room_bytes()
        if free_bytes < LEAST_FREE_BYTES:
            raise TapError(
                f"the GPU has only {free_bytes // MIB} MiB free, and the server might need what "
                "CUPTI takes"
            )

    def check(self) -> None:
        if time.monotonic() - self._checked_at < CHECK_INTERVAL_S:
            return
        self._checked_at = time.monotonic()
        taken_bytes = self._room_at_start_bytes - self._free_and_room_bytes()[1]
        if taken_bytes > MOST_TAKEN_BYTES:
            raise TapError(
                f"the GPU's free memory fell by {taken_bytes // MIB:,} MiB that torch did not take"
            )

    def _free_and_room_bytes(self) -> tuple[int, int]:
        """Room includes what torch's allocator holds, which grows and shrinks with the load."""
        free_bytes: int = self._cuda.mem_get_info(self._gpu_index)[0]
        return free_bytes, free_bytes + self._cuda.memory_reserved(self._gpu_index)
