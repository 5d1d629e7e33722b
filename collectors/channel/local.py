"""The channel to a probe on this machine: the shared memory itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

import psutil

from specprof.collectors.channel.base import Channel
from specprof.collectors.inject.entry import enter
from specprof.collectors.inject.helper.client import Helpers
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe import ring
from specprof.collectors.processes import is_alive
from specprof.collectors.procfs import filters_of, process_status


class LocalChannel(Channel):
    def __init__(
        self,
        process: psutil.Process,
        fd: int,
        on_close: Callable[[], object] = bool,
        filters: str = "",
    ) -> None:
        self._filters = filters
        self.process, self._fd, self._on_close = process, fd, on_close
        self._mapped = ring.Ring(fd)
        super().__init__(f"process {process.pid}", self._mapped)

    def beat(self) -> None:
        super().beat()
        self._mapped.allocate_pages()
        if _filters_now(self.process) != self._filters:
            self._mapped.words[ring.NEW_FILTER] = 1

    def is_alive(self) -> bool:
        return is_alive(self.process)

    def close(self) -> None:
        self._on_close()
        self._mapped.close()
        os.close(self._fd)


def _filters_now(process: psutil.Process) -> str:
    with suppress(OSError):
        return filters_of(process_status(process.pid))
    return ""


def open_channel(
    process: psutil.Process,
    adapter: Adapter,
    wake: bool,
    ring_bytes: int,
    helpers: Helpers | None = None,
) -> LocalChannel:
    filters = _filters_now(process)
    return LocalChannel(process, *enter(process, adapter, wake, ring_bytes, helpers), filters)
