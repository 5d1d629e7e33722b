"""Where the functions that the injector calls are, in another process."""

from __future__ import annotations

import os
import platform
import sys
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection

from specprof.collectors.architectures import ELF_MACHINES
from specprof.collectors.inject.borrowed_thread.snippets import Snippets, find_snippets
from specprof.collectors.inject.helper.starter import FUNCTIONS
from specprof.collectors.procfs import Mapping, read_mappings
from specprof.errors import SpecprofError

SINCE_3_10, SINCE_3_11, FREE_THREADED = "Py_NewRef", "Py_Version", "_Py_DecRefShared"
NEWEST_MINOR = 14
C_LIBRARIES = ("libc.so", "libc-2", "ld-musl")
# A thread that holds the pending-call lock can also be in these.
LOCK_LIBRARIES = ("libpthread", "ld-linux", "ld-2")
HEADER_BYTES = 1024  # reaches past the build id


class Layout(NamedTuple):
    addresses: dict[str, int]
    unsafe_ranges: list[tuple[int, int]]
    snippets: Snippets


def read_layout(pid: int) -> Layout:
    executable = os.readlink(f"/proc/{pid}/exe")
    addresses: dict[str, int] = {}
    unsafe_ranges, code = [], []
    searched = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in read_mappings(pid):
            name = os.path.basename(mapping.path)
            is_python = mapping.path == executable or name.startswith("libpython3")
            has_symbols = is_python or name.startswith(C_LIBRARIES)
            if has_symbols or name.startswith(LOCK_LIBRARIES):
                unsafe_ranges.append((mapping.start, mapping.end))
            if mapping.is_code and (has_symbols or name == "[vdso]"):
                code.append((is_python, (mapping.start, mapping.end)))
            # With 64 KiB pages, a small file's data is mapped from its start too.
            if has_symbols and mapping.offset == 0 and mapping.path not in searched:
                searched.add(mapping.path)
                with _open_mapped(pid, mapping, executable, memory.fileno()) as file:
                    addresses = _symbols(file, mapping) | addresses  # the first definition wins
        _check_interpreter(pid, addresses, memory.fileno())
        # CPython's code is large and the least likely to have them, so it comes last.
        snippets = find_snippets(pid, memory.fileno(), [span for _, span in sorted(code)])
    return Layout({name: addresses[name] for name in FUNCTIONS}, unsafe_ranges, snippets)


def _open_mapped(pid: int, mapping: Mapping, executable: str, memory_fd: int) -> BinaryIO:
    """Open the very file that is mapped: symbols from an upgraded copy would crash the server."""
    paths = [
        f"/proc/{pid}/exe" if mapping.path == executable else f"/proc/{pid}/root{mapping.path}",
        f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}",
    ]
    header = os.pread(memory_fd, HEADER_BYTES, mapping.start)
    for path in paths:
        if os.path.isfile(path):
            with ExitStack() as stack:
                try:
                    file = stack.enter_context(open(path, "rb"))
                except OSError:
                    continue
                if file.read(HEADER_BYTES) == header:
                    stack.pop_all()
                    return file
    os.readlink(f"/proc/{pid}/exe")  # raises if the real cause is that the process has ended
    raise SpecprofError(
        f"process {pid} uses a {os.path.basename(mapping.path)!r} that has since changed on "
        "disk. Run specprof as root, which can read the old copy, or restart the server."
    )


def _symbols(file: BinaryIO, mapping: Mapping) -> dict[str, int]:
    found = {}
    try:
        elf = ELFFile(file)
        if elf["e_machine"] != ELF_MACHINES.get(platform.machine()):
            return {}
        first = next(s for s in elf.iter_segments("PT_LOAD") if s["p_offset"] == 0)
        tables = (s for s in elf.iter_sections() if isinstance(s, GNUHashSection | ELFHashSection))
        table = next(tables)
        for name in (*FUNCTIONS, SINCE_3_10, SINCE_3_11, FREE_THREADED):
            symbol = table.get_symbol(name)
            if symbol is not None and symbol["st_shndx"] != "SHN_UNDEF":
                found[name] = mapping.start + symbol["st_value"] - first["p_vaddr"]
    except (ELFError, StopIteration):
        return {}
    return found


def _check_interpreter(pid: int, addresses: dict[str, int], memory_fd: int) -> None:
    missing = [name for name in FUNCTIONS if name not in addresses]
    if missing:
        raise SpecprofError(
            f"process {pid} is not a CPython that specprof can enter: it does not export "
            f"{missing[0]}. Run the server on a standard, dynamically linked build."
        )
    supported = SINCE_3_10 in addresses and FREE_THREADED not in addresses
    if SINCE_3_11 in addresses:
        version = int.from_bytes(os.pread(memory_fd, 8, addresses[SINCE_3_11]), sys.byteorder)
        supported &= (version >> 16) & 0xFF <= NEWEST_MINOR
    if not supported:
        raise SpecprofError(
            f"process {pid} runs a Python that specprof has not been tried on. "
            f"Run the server on Python 3.10 to 3.{NEWEST_MINOR}, with the GIL."
        )
