"""Getting the probe into a process, by whichever way is open."""

from __future__ import annotations

from collections.abc import Callable

import psutil

from specprof.collectors.inject.clearance import Forbidden
from specprof.collectors.inject.door.entering import DoorClosed, Visit
from specprof.collectors.inject.helper.client import Helpers
from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.payload import Adapter


def enter(
    process: psutil.Process,
    adapter: Adapter,
    wake: bool,
    ring_bytes: int,
    helpers: Helpers | None = None,
) -> tuple[int, Callable[[], object]]:
    """Through the door if `specprof run` left one, or else by ptrace, which `run` never uses.

    Gives the descriptor of the shared memory, and what to call before closing it.
    """
    try:
        visit = Visit(process, adapter, wake, ring_bytes)
    except (DoorClosed, Forbidden) as error:
        if adapter.is_launch or (isinstance(error, Forbidden) and not error.is_other_way_open):
            raise
        return inject(process.pid, adapter, wake, ring_bytes, process.is_running, helpers), bool
    return visit.fd, visit.close
