"""Putting the probe into a process of this machine, and holding the memory shared with it.

Ray's nodes use this too, so it imports no compiled package but psutil.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

import psutil

from specprof.collectors.inject.helper.client import Helpers
from specprof.collectors.inject.injector import enter
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe import ring
from specprof.collectors.procfs import filters_of, process_status


class SharedMemory:
    def __init__(
        self,
        process: psutil.Process,
        fd: int,
        on_close: Callable[[], object] = bool,
        filters: str = "",
    ) -> None:
        """`filters` stands for the seccomp filters that the process had before it was entered."""
        self.process, self.ring = process, ring.Ring(fd)
        self._fd, self._on_close, self._filters = fd, on_close, filters
        self._beats = 0

    def beat(self) -> None:
        """Show the probe that specprof lives."""
        self._beats += 1
        self.ring.words[ring.HEARTBEAT] = self._beats
        self.ring.allocate_pages()
        if _filters_now(self.process) != self._filters:
            self.ring.words[ring.NEW_FILTER] = 1

    def close(self) -> None:
        self._on_close()
        self.ring.close()
        os.close(self._fd)


def put_probe_in(
    process: psutil.Process, adapter: Adapter, wake: bool, helpers: Helpers
) -> SharedMemory:
    filters = _filters_now(process)
    return SharedMemory(process, *enter(process, adapter, wake, ring.RING_BYTES, helpers), filters)


def _filters_now(process: psutil.Process) -> str:
    with suppress(OSError):
        return filters_of(process_status(process.pid))
    return ""
