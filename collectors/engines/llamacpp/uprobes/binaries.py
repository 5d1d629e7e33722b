"""Opening the files that hold a llama-server's code."""

from __future__ import annotations

import os
import stat
from contextlib import ExitStack

from specprof.collectors.engines.llamacpp.uprobes import limits
from specprof.collectors.engines.llamacpp.uprobes.probes import WANTED
from specprof.collectors.procfs import read_mappings
from specprof.collectors.uprobes.binary import MALFORMED, Binary
from specprof.collectors.uprobes.cpus import NATIVE as CPU

MOST_FILES = 8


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
