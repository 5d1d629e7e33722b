"""Running py-spy on a process, and reading its stacks with the time of each."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, NamedTuple

from specprof.errors import SpecprofError

RATE_HZ = 100
LARGEST_OUTPUT_BYTES = 64 * 2**20
LARGEST_LOG_BYTES = 2**16
# py-spy stamps a stack once it has read every thread's. This much earlier fitted best.
READING_NS = 400_000
# Its clock starts between the first lines that these two of its modules log: nearly always right
# after the one, but a page fault or a busy core can come between.
LOGGERS = ("py_spy::config", "py_spy::python_process_info")
LARGEST_SLACK_NS = 100_000_000
# The kernel kills py-spy when the thread that started it ends, also by SIGKILL.
# A seccomp filter may kill it too, which must leave no core file.
TIED_TO_PARENT = """
import ctypes, os, resource, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
MISSING = "py-spy is not installed: run `pip install py-spy` in specprof's environment"
DENIED = (
    "py-spy may not read the server's memory, which takes the same permission as ptrace: "
    "attach with sudo, or give the container SYS_PTRACE"
)


class Frame(NamedTuple):
    name: str
    path: str


Stack = tuple[Frame, ...]  # the outermost call first


class StackSample(NamedTuple):
    """A sample that differed from its thread's last one. py-spy gives times for no others."""

    thread: int
    at_ns: int  # on the monotonic clock
    until_ns: int  # the next that differed
    stack: Stack


class PySpyProfile(NamedTuple):
    samples: Sequence[StackSample] = ()
    slack_ns: int = 0  # they may all have been up to this much later


class PySpy:
    def __init__(self, child: subprocess.Popen[bytes], output: IO[bytes], log: IO[bytes]) -> None:
        self._child, self._output, self._log = child, output, log
        self._wall_ahead_ns = time.time_ns() - time.monotonic_ns()
        self._was_interrupted = False

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def interrupt(self) -> None:
        """It then writes what it has."""
        self._was_interrupted = self.is_running
        self._child.send_signal(signal.SIGINT)

    def profile(self, deadline_s: float) -> PySpyProfile:
        """Waits for its end, until that time of the monotonic clock."""
        try:
            self._child.wait(max(deadline_s - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return PySpyProfile()
        self._log.seek(0)
        log = self._log.read(LARGEST_LOG_BYTES).decode(errors="replace")
        if not (text := self._output.read(LARGEST_OUTPUT_BYTES)):
            if self._was_interrupted:  # before it had started
                return PySpyProfile()
            raise SpecprofError(_why_failed(self._child.returncode, log))
        try:
            earliest_ns, latest_ns = (_first_line_ns(log, logger) for logger in LOGGERS)
            if not 0 <= latest_ns - earliest_ns <= LARGEST_SLACK_NS:
                return PySpyProfile()
            start_ns = earliest_ns - self._wall_ahead_ns - READING_NS
            return PySpyProfile(
                list(read_trace(json.loads(text), start_ns)), latest_ns - earliest_ns
            )
        except (ValueError, LookupError, TypeError):
            raise SpecprofError(
                "py-spy's output could not be read: reinstall specprof, for the version it needs"
            ) from None


@contextmanager
def running_py_spy(pid: int, duration_s: int) -> Iterator[PySpy]:
    """With --nonblocking it only reads the process's memory: no ptrace, and no pause."""
    levels = ",".join(f"{logger}=info" for logger in LOGGERS)
    with ExitStack() as stack:
        try:
            output, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            command = [
                *(sys.executable, "-I", "-S", "-c", TIED_TO_PARENT, str(os.getpid())),
                *(find_py_spy(), "record", "--nonblocking", "--idle", "--nolineno"),
                *(f"--pid={pid}", f"--rate={RATE_HZ}", f"--duration={duration_s}"),
                *("--format=chrometrace", f"--output=/proc/self/fd/{output.fileno()}"),
            ]
            child = subprocess.Popen(
                command,
                env={**os.environ, "RUST_LOG": levels, "RUST_LOG_STYLE": "never"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[output.fileno()],
                start_new_session=True,  # the terminal's signals are for specprof
            )
        except OSError as error:
            raise SpecprofError(f"py-spy could not be started: {error.strerror}") from None
        stack.enter_context(child)
        stack.callback(child.kill)
        yield PySpy(child, output, log)


def find_py_spy() -> str:
    """Where pip puts programs for this Python comes first, since sudo resets PATH."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    found = shutil.which("py-spy", path=os.pathsep.join(folders)) or shutil.which("py-spy")
    if found is None:
        raise SpecprofError(MISSING)
    return found


def read_trace(events: list[dict[str, Any]], start_ns: int) -> Iterator[StackSample]:
    """Each change of a thread's stack is a run of ends and beginnings with one time."""
    stacks: defaultdict[int, list[Frame]] = defaultdict(list)
    since_ns: dict[int, int] = {}
    for (thread, at_us), changes in groupby(events, itemgetter("tid", "ts")):
        stack, at_ns = stacks[thread], start_ns + at_us * 1000
        if stack:
            yield StackSample(thread, since_ns[thread], at_ns, tuple(stack))
        since_ns[thread] = at_ns
        for change in changes:
            if change["ph"] == "B":
                stack.append(Frame(change["name"], change["args"]["filename"]))
            else:
                stack.pop()


def _first_line_ns(log: str, logger: str) -> int:
    """On the wall clock."""
    if not (line := re.search(rf"\[(\S+)\.(\d{{9}})Z +INFO +{logger}\]", log)):
        raise ValueError("the log has no time")
    return int(datetime.fromisoformat(f"{line[1]}+00:00").timestamp()) * 10**9 + int(line[2])


def _why_failed(exit_code: int, log: str) -> str:
    if exit_code == -signal.SIGSYS or re.search("permission denied|not permitted", log, re.I):
        return DENIED
    cause = f"it ended with status {exit_code}"
    with suppress(IndexError):
        cause = re.sub(r"/\S*/", "", re.findall("^Error: (.+)", log, re.M)[0])  # less its folders
    return (
        f"py-spy could not read the server ({cause}): "
        "if the server's Python is new, try `pip install -U py-spy`"
    )
