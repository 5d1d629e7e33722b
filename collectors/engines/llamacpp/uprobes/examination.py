"""What can be told of a llama-server by reading alone, and what cannot be measured on it."""

from __future__ import annotations

import errno
import os
import re
import shlex
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

import psutil

from specprof.collectors.engines.llamacpp.options import (
    TARGETS,
    draft_depth,
    drafter_types,
    model_name,
    read_options,
)
from specprof.collectors.engines.llamacpp.uprobes.plan import (
    WANTED,
    MissingFunctionError,
    Plan,
    Role,
    choose_probes,
)
from specprof.collectors.procfs import open_device, read_mappings
from specprof.collectors.uprobes.binary import MALFORMED, Binary
from specprof.collectors.uprobes.cpus import NATIVE as CPU
from specprof.errors import SpecprofError
from specprof.model.facts import Facts

MOST_FILES = 8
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


class Examination:
    """Raises OSError, psutil.Error, MissingFunctionError or SpecprofError."""

    def __init__(self, process: psutil.Process, files: ExitStack) -> None:
        """The binaries stay open as long as `files` does."""
        self._pid, self.options = process.pid, read_options(process)
        self.drafter_types = drafter_types(self.options)
        self._binaries = open_binaries(process.pid, files)
        self.plan = choose_probes(self._binaries, self.drafter_types)
        self.absent = _absent_parts(self.plan, self.options)

    def facts(self) -> Facts:
        notices = _notices(self.plan, self.drafter_types)
        described = {
            "version": _version(self._pid, self._binaries),
            "method": ",".join(self.drafter_types) or None,
            "draft_depth": draft_depth(self.options),
            "model": model_name(self.options),
            "device": self.device(),
            "settings": {
                name: int(value) if value.isdecimal() else value
                for name, value in self.options.items()
                if name not in TARGETS
            },
        }
        return Facts("llamacpp", ranks=1, absent=self.absent, notices=notices).updated(described)

    def device(self) -> str:
        if self.options.get("device") == "none" or self.options.get("gpu-layers") == "0":
            return "cpu"
        named = re.match(r"[A-Za-z]+", self.options.get("device", ""))
        return named[0].lower() if named else open_device(self._pid)


def examine(process: psutil.Process) -> tuple[str, dict[str, str]]:
    """As `NativeEngine.examine` asks."""
    try:
        with ExitStack() as files:
            found = Examination(process, files)
    except (PermissionError, psutil.AccessDenied):
        raise refusal(process.pid, PermissionError()) from None
    except MissingFunctionError as error:
        fix = KEEP_SYMBOLS.capitalize()
        raise SpecprofError(f"it has no {error} that can be probed\n{fix}.") from None
    return found.device(), found.absent


def open_binaries(pid: int, files: ExitStack) -> list[Binary]:
    """The very files that are mapped, also in a container or after an upgrade replaced them."""
    executable = os.readlink(f"/proc/{pid}/exe")
    binaries: dict[str, Binary] = {}
    for mapping in read_mappings(pid):
        name = os.path.basename(mapping.path)
        is_wanted = mapping.path == executable or name.startswith("libllama")
        if not is_wanted or mapping.offset or mapping.path in binaries:
            continue
        path = f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
        if len(binaries) == MOST_FILES or not stat.S_ISREG(os.stat(path).st_mode):
            continue
        file = files.enter_context(open(path, "rb"))  # noqa: SIM115
        try:
            binaries[mapping.path] = Binary(file, mapping.start, WANTED)
        except MALFORMED:
            raise unsupported(
                f"{name!r} in process {pid} is not a well-formed ELF file", "Reinstall the server"
            ) from None
        if binaries[mapping.path].machine != CPU.ELF_MACHINE:
            raise unsupported(f"uprobes need {CPU.MACHINE} code here, and {name!r} is not that")
    return list(binaries.values())


def _version(pid: int, binaries: Sequence[Binary]) -> str:
    """As `llama-server --version` prints it."""
    addresses = {
        name: binary.load_bias + symbol.address
        for binary in reversed(binaries)
        for name, symbol in binary.variables.items()
    }
    with suppress(OSError, KeyError, OverflowError), open(f"/proc/{pid}/mem", "rb", 0) as memory:

        def number_at(address: int, size: int) -> int:
            return int.from_bytes(os.pread(memory.fileno(), size, address), "little")

        number = number_at(addresses["LLAMA_BUILD_NUMBER"], 4)
        text = os.pread(memory.fileno(), 41, number_at(addresses["LLAMA_COMMIT"], 8))
        commit = re.match(rb"([0-9a-f]{7,40})\0", text)
        return f"{number} ({commit[1].decode()})" if commit else str(number)
    return "(build unknown)"


def refusal(pid: int, error: OSError) -> SpecprofError:
    if isinstance(error, PermissionError):
        command = shlex.join([sys.executable, "-m", "specprof"])  # sudo resets PATH
        return SpecprofError(DENIED.format(pid=pid, command=command, url=URL))
    if error.errno in (errno.ESRCH, errno.ENOENT):
        return SpecprofError(f"process {pid} exited while specprof attached. Start it again.")
    return unsupported(f"the kernel refused a uprobe on process {pid} ({error.strerror})")


def unsupported(cause: str, fix: str = "") -> SpecprofError:
    return SpecprofError(". ".join(filter(None, (cause, fix, URL))) + ".")


def _absent_parts(plan: Plan, options: Mapping[str, str]) -> dict[str, str]:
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


def _notices(plan: Plan, drafters: Sequence[str]) -> list[str]:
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
