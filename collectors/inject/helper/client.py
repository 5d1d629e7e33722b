"""specprof's end of the helper processes. Starting one takes far longer than its work on a rank."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from specprof.errors import SpecprofError


class Answer(NamedTuple):
    fd: int | None  # of the shared memory
    said: dict[str, Any]  # a refusal, or what it found. Empty where it ended without a word
    last_complaint: str = ""


class Helper:
    def __init__(self) -> None:
        self._answers, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process: Any = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "specprof.collectors.inject.helper.process",
                    str(theirs.fileno()),
                ],
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                cwd="/",  # -m imports from the working directory
            )

    def ask(self, request: dict[str, object]) -> tuple[bytes, list[int]]:
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        return socket.recv_fds(self._answers, 4096, 1)[:2]

    def close(self) -> str:
        """Waits for its end, and returns the last line of its errors."""
        self._answers.close()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with self._process.stderr as errors:
            complaints: str = errors.read().decode(errors="replace")
        self._process.wait()
        return complaints.strip().rpartition("\n")[2]


class Helpers:
    """Several threads may ask at once. A helper that has succeeded takes the next request."""

    def __init__(self) -> None:
        self._idle: list[Helper] = []

    def __enter__(self) -> Helpers:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().close()

    def ask(self, request: dict[str, object]) -> Answer:
        try:
            helper = self._idle.pop()
        except IndexError:
            helper = Helper()
        try:
            message, fds = helper.ask(request)
        except BaseException:
            helper.close()
            raise
        said = json.loads(message or "{}")
        if not fds and "obstacles" not in said:
            return Answer(None, said, helper.close())
        self._idle.append(helper)
        if not fds:
            return Answer(None, said)
        os.set_inheritable(fds[0], False)
        return Answer(fds[0], {})


def ask_helper(pid: int, request: dict[str, object], shared: Helpers | None) -> Answer:
    """Raises what went wrong, but for a denied permission: the caller knows what that means."""
    with Helpers() if shared is None else nullcontext(shared) as helpers:
        answer = helpers.ask(request)
    if answer.fd is None and not answer.said:
        raise SpecprofError(
            f"specprof's helper ended while it was entering process {pid}, which goes on "
            f"by itself. Try again. {answer.last_complaint}".strip()
        )
    if "problem" in answer.said:
        raise SpecprofError(f"process {pid} {answer.said['problem']}.")
    return answer


def most_at_once() -> int:
    """A helper that waits for a core in the middle of its calls keeps the server waiting too."""
    return max(len(os.sched_getaffinity(0)) - 1, 1)
