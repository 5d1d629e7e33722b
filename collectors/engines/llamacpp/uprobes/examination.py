"""What can be told of a llama-server by reading alone: its options, files and version."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import psutil

from specprof.collectors.engines.llamacpp.options import (
    TARGETS,
    draft_depth,
    drafter_types,
    model_name,
    read_options,
)
from specprof.collectors.engines.llamacpp.uprobes import limits
from specprof.collectors.engines.llamacpp.uprobes.plan import (
    WANTED,
    MissingFunctionError,
    choose_probes,
)
from specprof.collectors.procfs import open_device, read_mappings
from specprof.collectors.uprobes.binary import MALFORMED, Binary
from specprof.collectors.uprobes.cpus import NATIVE as CPU
from specprof.errors import SpecprofError
from specprof.model.facts import Facts

MOST_FILES = 8


class Examination:
    """Raises OSError, psutil.Error, MissingFunctionError or SpecprofError."""

    def __init__(self, process: psutil.Process, files: ExitStack) -> None:
        """The binaries stay open as long as `files` does."""
        self._pid, self.options = process.pid, read_options(process)
        self.drafter_types = drafter_types(self.options)
        self._binaries = open_binaries(process.pid, files)
        self.plan = choose_probes(self._binaries, self.drafter_types)
        self.absent = limits.absent_parts(self.plan, self.options)

    def facts(self) -> Facts:
        notices = limits.notices(self.plan, self.drafter_types)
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
        raise limits.refusal(process.pid, PermissionError()) from None
    except MissingFunctionError as error:
        fix = limits.KEEP_SYMBOLS.capitalize()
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
            raise limits.unsupported(
                f"{name!r} in process {pid} is not a well-formed ELF file", "Reinstall the server"
            ) from None
        if binaries[mapping.path].machine != CPU.ELF_MACHINE:
            raise limits.unsupported(
                f"uprobes need {CPU.MACHINE} code here, and {name!r} is not that"
            )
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
