"""Taking cores away from processes that a test or a benchmark started."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

# It ends by itself if whoever started it is killed.
BUSY_LOOP = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): pass"


def set_cores(pid, cores):
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


@contextmanager
def busy_loops(count, cores):
    with ExitStack() as stack:
        for _ in range(count):
            command = [sys.executable, "-I", "-S", "-c", BUSY_LOOP, str(os.getpid())]
            loop = stack.enter_context(subprocess.Popen(command))
            stack.callback(loop.kill)
            set_cores(loop.pid, cores)
        yield


@contextmanager
def starved(pids, loops=4):
    """For the length of the block, those processes share one core with some busy loops."""
    core = {max(os.sched_getaffinity(0))}
    with ExitStack() as stack:
        for pid in pids:
            stack.callback(set_cores, pid, os.sched_getaffinity(pid))
            set_cores(pid, core)
        stack.enter_context(busy_loops(loops, core))
        yield
