"""What a helper leaves in a server if it dies just as that creates or maps the shared memory.

The memory is then still empty, which tells it from any that a probe will use.
"""

from __future__ import annotations

import os
from contextlib import suppress

from specprof.collectors.inject.borrowed_thread.calls import Call, syscall
from specprof.collectors.inject.memory import MEMORY_LINK, links_to_memory
from specprof.collectors.procfs import read_mappings


def calls_that_clear_leftovers(pid: int) -> list[Call]:
    calls = []
    for link in links_to_memory(pid):
        with suppress(FileNotFoundError):
            if link.stat().st_size == 0:
                calls.append(syscall("close", int(link.name)))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in read_mappings(pid):
            if mapping.is_code and mapping.path == MEMORY_LINK:
                try:
                    os.pread(memory.fileno(), 1, mapping.start)
                except OSError:
                    calls.append(syscall("munmap", mapping.start, mapping.end - mapping.start))
    return calls
