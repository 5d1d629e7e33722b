"""Watching for a leak of GPU memory under tracing, which one release of CUPTI is known to have."""

from __future__ import annotations

import time
from typing import Any

from specprof.collectors.probe.tap.library import TapError

MIB = 2**20
LEAST_FREE_BYTES = 256 * MIB
MOST_TAKEN_BYTES = 128 * MIB  # CUPTI's own buffers take about a fifth of this
# Free memory is the whole GPU's. A leak falls again and again; a new kernel or neighbour, once.
LARGEST_FALL_BYTES, HALF_LIFE_S = 32 * MIB, 3600.0
CHECK_INTERVAL_S = 1.0


class GpuMemory:
    def __init__(self, cuda: Any, gpu_index: int) -> None:
        self._cuda, self._gpu_index = cuda, gpu_index
        self._room_bytes = self._room_at_start_bytes = 0
        self._taken_bytes = self._checked_at = 0.0

    def start(self) -> None:
        free_bytes, self._room_at_start_bytes = self._free_and_room_bytes()
        self._room_bytes, self._checked_at = self._room_at_start_bytes, time.monotonic()
        if free_bytes < LEAST_FREE_BYTES:
            raise TapError(
                f"the GPU has only {free_bytes // MIB} MiB free, and the server might need what "
                "CUPTI takes"
            )

    def check(self) -> None:
        if (since_s := time.monotonic() - self._checked_at) < CHECK_INTERVAL_S:
            return
        free_bytes, room_bytes = self._free_and_room_bytes()
        fall_bytes = min(self._room_bytes - room_bytes, LARGEST_FALL_BYTES)
        self._taken_bytes = max(self._taken_bytes * 0.5 ** (since_s / HALF_LIFE_S) + fall_bytes, 0)
        self._room_bytes, self._checked_at = room_bytes, time.monotonic()
        taken_bytes = self._room_at_start_bytes - room_bytes
        is_running_out = free_bytes < LEAST_FREE_BYTES and taken_bytes > MOST_TAKEN_BYTES
        if self._taken_bytes > MOST_TAKEN_BYTES or is_running_out:
            raise TapError(
                f"the GPU's free memory fell by {taken_bytes // MIB:,} MiB that torch did not take"
            )

    def _free_and_room_bytes(self) -> tuple[int, int]:
        """Room includes what torch's allocator holds, which grows and shrinks with the load."""
        free_bytes: int = self._cuda.mem_get_info(self._gpu_index)[0]
        return free_bytes, free_bytes + self._cuda.memory_reserved(self._gpu_index)
