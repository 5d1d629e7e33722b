"""Deciding whether a server's seccomp filters let specprof in, and what to say if they do not."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from specprof.collectors import architectures
from specprof.collectors.inject.helper.client import Helpers, ask_helper
from specprof.collectors.inject.permissions import SUDO, denied, is_host_admin
from specprof.collectors.inject.seccomp.kinship import shares_filters
from specprof.collectors.inject.seccomp.needed_calls import Obstacle, Way
from specprof.collectors.inject.seccomp.trial import has_voucher, try_way
from specprof.collectors.procfs import filters_of, process_status
from specprof.errors import SpecprofError

UNFILTERED, STRICT = "0", "1"
BY_URL = "specprof attach --url URL, which measures less and enters no process"
WAYS_TO_KNOW = """\
Without restarting the server:
  On the host:  {sudo} attach --pid {pid}
  Docker:       run that on the host, with --container CONTAINER in place of --pid
  Kubernetes:   kubectl debug -it POD --target=CONTAINER --profile=sysadmin --image=python:3.12
                then install specprof in it and run `specprof attach`
  Anywhere:     {by_url}"""


class Forbidden(SpecprofError):
    def __init__(self, summary: str, fixes: str = "", is_other_way_open: bool = False) -> None:
        super().__init__(summary, fixes)
        self.is_other_way_open = is_other_way_open


class Clearance(NamedTuple):
    filters: str  # `filters_of` what was judged
    may_load: bool  # the server also survives loading C code. Every trial includes that


def clear(identity: dict[str, Any], way: Way, helpers: Helpers | None = None) -> Clearance:
    """Raises Forbidden unless the server survives `way`."""
    pid = identity["pid"]
    status, may_load = process_status(pid), True
    if check_from_outside(pid, status, way):
        obstacles, may_load = _read(identity, helpers)
        if obstacle := obstacles.pop(way):
            raise _forbidden(pid, way, obstacle, is_other_way_open=not any(obstacles.values()))
    return Clearance(filters_of(status), may_load)


def check_from_outside(pid: int, status: dict[str, str], way: Way) -> bool:
    """All of `clear` that can be done without stopping the server.

    True where only reading the filters can tell. Raises Forbidden where they bar the way, or may.
    """
    mode = status.get("Seccomp", UNFILTERED)
    if mode == UNFILTERED:
        return False
    if mode == STRICT:
        raise Forbidden(
            f"process {pid} is in seccomp's strict mode, which would kill it for any of the "
            f"probe's calls. Use {BY_URL}."
        )
    if way is Way.DOOR and has_voucher(pid):
        return False
    ours = process_status(os.getpid())
    if ours["Seccomp"] == UNFILTERED and is_host_admin() and architectures.is_supported():
        return True
    if shares_filters(pid):
        if not (obstacle := try_way(way)):
            return False
        if filters_of(ours) == filters_of(status):  # or else one of specprof's own may be to blame
            raise _forbidden(pid, way, obstacle, way is Way.DOOR and _can_trace_instead())
    raise _unknown(pid, "only root can read it, from outside any filter")


def _read(
    identity: dict[str, Any], shared: Helpers | None
) -> tuple[dict[Way, Obstacle | None], bool]:
    pid = identity["pid"]
    said = ask_helper(pid, {"task": "find obstacles", **identity}, shared).said
    if "obstacles" not in said:
        if process_status(pid)["TracerPid"] != "0":
            raise denied(pid)
        raise _unknown(pid, "the kernel did not let specprof read it")
    obstacles = {Way(way): found and Obstacle(*found) for way, found in said["obstacles"].items()}
    return obstacles, said["may_load"]


def _can_trace_instead() -> bool:
    return architectures.is_supported() and not try_way(Way.PTRACE)


def _forbidden(pid: int, way: Way, obstacle: Obstacle, is_other_way_open: bool) -> Forbidden:
    summary = (
        f"process {pid} has a seccomp filter that {obstacle.effect} {obstacle.call}, which the "
        "probe needs, so specprof did not enter it."
    )
    lines = [
        f"Without restarting the server:\n  Anywhere:     {BY_URL}",
        "With a restart:",
        f"  Anywhere:     allow {obstacle.call} in the filter, such as systemd's SystemCallFilter=",
    ]
    if is_other_way_open and way is Way.PTRACE:
        lines.append(
            f"  Or, where the server's own command installs the filter:\n"
            f"                {SUDO} run -- COMMAND"
        )
    elif is_other_way_open:
        lines.append("  Or:           start it without `specprof run`, and attach by ptrace")
    return Forbidden(summary, "\n".join(lines), is_other_way_open)


def _unknown(pid: int, why: str) -> Forbidden:
    return Forbidden(
        f"process {pid} has a seccomp filter, which could kill it for the probe's calls: {why}. "
        "So specprof did not enter it.",
        WAYS_TO_KNOW.format(sudo=SUDO, pid=pid, by_url=BY_URL),
    )
