"""Finding a few instructions in the server's own code, so that the injector need write none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from specprof.collectors import architectures
from specprof.errors import SpecprofError

CHUNK_BYTES, OVERLAP_BYTES = 65536, 16
X86_64 = {
    "syscall": rb"\x0f\x05\xc3",  # syscall; ret
    "sigreturn": rb"(?:\x48\xc7\xc0|\xb8)\x0f\0\0\0\x0f\x05",  # mov $15, %rax; syscall
    # `sigreturn` overwrites a function's result, so this goes first.
    "keep_result": rb"[\x92\x93\x95-\x97]\xc3",  # xchg %eax, another register; ret
}
AARCH64 = {
    "syscall": rb"\x01\0\0\xd4\xc0\x03\x5f\xd6",  # svc #0; ret
    "sigreturn": rb"\x68\x11\x80\xd2\x01\0\0\xd4",  # mov x8, #139; svc #0
}

Snippets = dict[str, tuple[int, int]]  # by name, where each starts and ends


def find_snippets(pid: int, memory_fd: int, code: Sequence[tuple[int, int]]) -> Snippets:
    patterns, alignment = (AARCH64, 4) if architectures.is_aarch64() else (X86_64, 1)
    found: Snippets = {}
    for address, chunk in _chunks(memory_fd, code):
        for name in patterns.keys() - found.keys():
            for match in re.finditer(patterns[name], chunk):
                if match.start() % alignment == 0:
                    found[name] = (address + match.start(), address + match.end())
                    break
        if len(found) == len(patterns):
            return found
    os.readlink(f"/proc/{pid}/exe")  # raises if the real cause is that the process has ended
    raise SpecprofError(
        f"process {pid} has a C library that specprof cannot enter safely. "
        "Start the server with `specprof run -- COMMAND`."
    )


def _chunks(memory_fd: int, code: Sequence[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
    for start, end in code:
        for address in range(start, end, CHUNK_BYTES):
            size = min(CHUNK_BYTES + OVERLAP_BYTES, end - address)
            yield address, os.pread(memory_fd, size, address)
