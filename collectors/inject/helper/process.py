"""The short-lived process that makes the calls in the server.

A tracer that is suspended keeps the server's thread waiting. So this work is done apart from
specprof, in a session of its own and with every signal blocked. It reads each request from a
line of standard input, and answers on a socket with the shared memory's descriptor.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from specprof.collectors.inject.borrowed_thread.pausing import seized
from specprof.collectors.inject.borrowed_thread.tracee import InjectionError
from specprof.collectors.inject.helper.delivery import deliver_probe
from specprof.collectors.inject.seccomp.needed_calls import MEMFD, RESTART, Way
from specprof.collectors.inject.seccomp.reading import Filters
from specprof.collectors.procfs import filters_of, identity_of, process_status

MAY_BE_THE_CAUSE = "Unless it was stopped, specprof may be the cause: see its output and `dmesg`"


def _check_identity(request: dict[str, Any]) -> None:
    now = identity_of(request["pid"])
    if now["start_ticks"] != request["start_ticks"]:
        raise ProcessLookupError
    if now["program_addresses"] != request["program_addresses"]:
        raise InjectionError("ended or started another program while specprof was attaching")


def inject(request: dict[str, Any]) -> int:
    _check_identity(request)  # before its memory is opened
    with seized(request["pid"], lambda: _check_identity(request)) as thread:
        thread.stop_at_safe_point(request["unsafe_ranges"])
        _check_identity(request)
        if filters_of(process_status(thread.pid)) != request["filters"]:
            raise InjectionError("took on a seccomp filter while specprof was attaching. Try again")
        return deliver_probe(thread, request)


def find_obstacles(request: dict[str, Any]) -> dict[str, object]:
    """The first call on each way in that the process's seccomp filters forbid, and on loading C."""
    _check_identity(request)
    with seized(request["pid"], lambda: _check_identity(request)) as thread:
        paused = thread.pause()
        filters = Filters(thread)
        if filters.obstacle_to(RESTART):
            paused.start_wait_over()
    obstacles = {way.value: filters.first_obstacle(way) for way in Way}
    return {"obstacles": obstacles, "may_load": not filters.obstacle_to(MEMFD)}


def _serve(line: bytes, answers: socket.socket) -> bool:
    """Whether it succeeded."""
    answer: dict[str, object] = {}
    fds = []
    try:
        request = json.loads(line)
        if request["task"] == "inject":
            fds.append(inject(request))
        else:
            answer = find_obstacles(request)
    except InjectionError as error:
        answer = {"problem": str(error)}
    except PermissionError:
        answer = {"denied": True}
    except (ProcessLookupError, FileNotFoundError):
        answer = {"problem": f"ended while specprof was attaching. {MAY_BE_THE_CAUSE}"}
    except OSError as error:
        answer = {"problem": f"could not be entered: {error.strerror}"}
    with suppress(OSError):  # specprof has gone, so the probe will find no owner
        socket.send_fds(answers, [json.dumps(answer).encode()], fds)
    for fd in fds:
        os.close(fd)
    return bool(fds) or "obstacles" in answer


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    answers = socket.socket(fileno=int(sys.argv[1]))
    for line in sys.stdin.buffer:
        if not _serve(line, answers):
            return  # only our exit lets go of a thread that never stopped


if __name__ == "__main__":
    main()
