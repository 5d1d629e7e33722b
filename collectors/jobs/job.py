"""Starting processes that belong together, hearing from them, and leaving none behind."""

from __future__ import annotations

import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from specprof.redaction import shareable_text

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
RANK_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "NCCL_RAS_ENABLE": "0",  # its fixed port may be a server's
    "OMP_NUM_THREADS": "1",
}
# It leads the job's process group, and its input closes if specprof is killed. A rank could not
# do this for itself while it hangs in the driver.
GUARD = 'trap "" TERM; read _; kill -s TERM -- -$$; sleep 1; rm -rf "$0"; kill -s KILL -- -$$'
ANSWER = re.compile(r"^answer: (.*)\n", re.MULTILINE)
POLL_S = 0.02
LONGEST_EXIT_S = 10.0


class Stopped(KeyboardInterrupt):
    """The user asked to stop."""


class Overdue(Exception):
    """The job's time is over."""


class Exited(Exception):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} failed: {cause}")
        self.name, self.cause = name, cause


class Job:
    def __init__(
        self, folder: Path, group: int, timeout_s: float, should_stop: Callable[[], bool]
    ) -> None:
        self.folder = folder
        self.ranks: list[subprocess.Popen[bytes]] = []
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._group, self._should_stop = group, should_stop
        self._deadline = time.monotonic() + timeout_s
        self._answers_taken = 0

    def start(
        self, name: str, command: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        with self._log_path(name).open("a") as log:
            self._processes[name] = subprocess.Popen(
                command,
                env={**os.environ, **environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                preexec_fn=partial(os.setpgid, 0, self._group),  # so Ctrl-C reaches only specprof
            )
        return self._processes[name]

    def start_ranks(self, command: Sequence[str], by_rank: Sequence[Mapping[str, str]]) -> None:
        """One for each environment of `by_rank`. It learns its number as torchrun would tell it."""
        for rank, own in enumerate(by_rank):
            place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(len(by_rank))}
            self.ranks.append(
                self.start(f"rank {rank}", command, RANK_ENVIRONMENT | place | {**own})
            )

    def ask(self, question: Mapping[str, Any]) -> list[Any]:
        """Send every rank one line of JSON."""
        for rank in self.ranks:
            assert rank.stdin is not None
            with suppress(BrokenPipeError):  # the wait says why
                rank.stdin.write(f"{json.dumps(question)}\n".encode())
        return self.answers()

    def answers(self) -> list[Any]:
        """From each rank, the next line that it prints as `answer: JSON`."""

        def so_far(rank: int) -> list[str]:
            return ANSWER.findall(self.log(f"rank {rank}"))

        at, ranks = self._answers_taken, range(len(self.ranks))
        self.wait_until(lambda: all(len(so_far(rank)) > at for rank in ranks))
        self._answers_taken += 1
        return [json.loads(so_far(rank)[at]) for rank in ranks]

    def wait_until(self, condition: Callable[[], object]) -> None:
        """No process may exit meanwhile."""
        while True:
            if self._should_stop():
                raise Stopped
            codes = {
                name: p.returncode for name, p in self._processes.items() if p.poll() is not None
            }
            if condition():
                return
            if codes:
                name = min(codes, key=codes.__getitem__)  # a signal's victim made the others fail
                raise Exited(name, _cause(self.log(name), codes[name]))
            if time.monotonic() > self._deadline:
                raise Overdue
            time.sleep(POLL_S)

    def interrupt(self, name: str) -> None:
        """End a process as Ctrl-C would. It must exit with 0."""
        process = self._processes[name]
        process.send_signal(signal.SIGTERM)  # a background job ignores SIGINT
        self.wait_until(lambda: process.poll() == 0)
        self._processes.pop(name).communicate()

    def log(self, name: str) -> str:
        return self._log_path(name).read_text(errors="replace")

    def end(self) -> None:
        """All are killed before any is awaited: one may be in the driver, waiting for another."""
        os.killpg(self._group, signal.SIGKILL)
        deadline = time.monotonic() + LONGEST_EXIT_S
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):  # a sick GPU can hold it for good
                process.communicate(timeout=max(deadline - time.monotonic(), 0))

    def _log_path(self, name: str) -> Path:
        return self.folder / f"{name.replace(' ', '-')}.log"


@contextmanager
def new_job(timeout_s: float = math.inf, should_stop: Callable[[], bool] = bool) -> Iterator[Job]:
    """Its processes and its folder go when the block ends, or when specprof is killed."""
    with (
        tempfile.TemporaryDirectory(prefix="specprof-job-") as folder,
        subprocess.Popen(
            ["/bin/sh", "-c", GUARD, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=os.setpgrp,
        ) as guard,
    ):
        job = Job(Path(folder), guard.pid, timeout_s, should_stop)
        try:
            yield job
        finally:
            job.end()


def main_of(module: str, *arguments: str) -> list[str]:
    """The command that calls a module's `main`."""
    # Nothing is imported from the working directory, which stays for paths in NCCL's variables.
    code = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
    return [sys.executable, "-c", code, *arguments]


def _cause(log: str, code: int) -> str:
    if code < 0:
        return f"it was ended by signal {-code} ({signal.strsignal(-code)})"
    said = [line for line in log.splitlines() if "Error: " in line or line.startswith("specprof: ")]
    return shareable_text(said[-1]).rstrip(". ") if said else f"it exited with {code}"
