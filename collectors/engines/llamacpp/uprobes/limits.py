"""What cannot be measured on this server, and why: in errors, and in the recording."""

from __future__ import annotations

import errno
import shlex
import sys
from collections.abc import Mapping, Sequence

from specprof.collectors.engines.llamacpp.options import drafter_types
from specprof.collectors.engines.llamacpp.uprobes.plan import Plan, Role
from specprof.errors import SpecprofError

URL = "`specprof attach --url URL` needs no privileges, and gives tokens per step and step time"
KEEP_SYMBOLS = "run a llama-server that is not stripped, or a newer specprof"
SPLITS_WITH_COLLECTIVES = ("tensor", "row")
DENIED = """\
permission to put uprobes on process {pid} was denied: they take CAP_SYS_ADMIN on the host \
(CAP_PERFMON is not enough), and the right to read the process's files in /proc.
  On the host:   sudo {command} attach --pid {pid}
  Docker:        run that on the host, with the pid from `docker top CONTAINER`
  Kubernetes:    kubectl debug -it POD --target=CONTAINER --profile=sysadmin --image=python:3.12
  No privilege:  {url}"""
REPLAY = (
    "this model replays the good part of a rejected draft in an extra step, and the server's own "
    "count of accepted tokens is higher by one for each replay"
)
CONTRADICTION = (
    "the calls of some steps did not fit the order of work that specprof knows, as can happen on "
    "a newer llama.cpp; those steps count as lost"
)


def refusal(pid: int, error: OSError) -> SpecprofError:
    if isinstance(error, PermissionError):
        command = shlex.join([sys.executable, "-m", "specprof"])  # sudo resets PATH
        return SpecprofError(DENIED.format(pid=pid, command=command, url=URL))
    if error.errno in (errno.ESRCH, errno.ENOENT):
        return SpecprofError(f"process {pid} exited while specprof attached. Start it again.")
    return unsupported(f"the kernel refused a uprobe on process {pid} ({error.strerror})")


def unsupported(cause: str, fix: str = "") -> SpecprofError:
    return SpecprofError(". ".join(filter(None, (cause, fix, URL))) + ".")


def absent_parts(plan: Plan, options: Mapping[str, str]) -> dict[str, str]:
    absent, is_speculating = {}, bool(drafter_types(options))
    if is_speculating and not plan.sees_all_drafting:
        absent["draft"] = f"not all of the server's drafting functions were found; {KEEP_SYMBOLS}"
    if Role.WAIT_END not in plan.roles:
        reason = f"the wait for the device was not found in the server; {KEEP_SYMBOLS}"
        absent |= {"verify": reason, "sample": reason}
    if not is_speculating:
        absent["drafters"] = "the server's options name no drafter; start it with --spec-type"
    elif Role.DRAFTER not in plan.roles:
        absent["drafters"] = f"the server has no symbols for single drafters; {KEEP_SYMBOLS}"
    if splitting := why_collectives_are_absent(options):
        absent["collectives"] = splitting
    return absent


def why_collectives_are_absent(options: Mapping[str, str]) -> str | None:
    """None where there are no collectives: on one device, or with the layers dealt out."""
    if "rpc" in options:
        return "with --rpc tensors cross the network inside the forward pass, which is timed whole"
    mode = options.get("split-mode")
    is_one_device = "device" in options and "," not in options["device"]
    if mode not in SPLITS_WITH_COLLECTIVES or is_one_device:
        return None
    return (
        f"with --split-mode {mode} the GPUs exchange tensors, but the host only queues that work, "
        "so uprobes cannot time it; use a GPU profiler, or compare with --split-mode layer"
    )


def notices(plan: Plan, drafters: Sequence[str]) -> list[str]:
    lines = []
    if any(name.startswith("ngram") for name in drafters) and Role.DRAFT in plan.roles:
        lines.append(
            "draft times include a few µs for each probe, which can exceed an n-gram lookup itself"
        )
    if not plan.sees_batch_size and Role.LAUNCH not in plan.roles:
        lines.append(
            "the server's symbols do not show the early parts of a long prompt, so step times "
            "are an upper bound: a decode step may have carried such a part"
        )
    return lines
