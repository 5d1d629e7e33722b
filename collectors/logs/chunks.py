"""A file or a pipe as chunks of whole UTF-8 lines, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.collectors.logs.patterns import CUT
from specprof.collectors.logs.prefix import LINE_START
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError

CHUNK_BYTES = 2 * 2**20
LONGEST_LINE_BYTES = 8 * 2**20
LONGEST_FOLDED_LINE_BYTES = 4096


def chunks_of(file: UserFile) -> Iterator[bytes]:
    pending = bytearray()
    for block in file.blocks():
        pending += block
        if len(pending) < CHUNK_BYTES:
            continue
        if _first_line_end(pending) > LONGEST_LINE_BYTES:
            raise SpecprofError(
                f"{file.name} has a line of over {LONGEST_LINE_BYTES >> 20} MiB, which is more "
                "than a log may have. Leave it out, for example with `cut -c 1-100000`."
            )
        if end := _last_line_start(pending):
            yield _with_newlines(bytes(pending[:end]))
            del pending[:end]
    if pending:
        rest = _with_newlines(bytes(pending))
        yield rest if rest.endswith(b"\n") else rest + f"{CUT}\n".encode()


def _first_line_end(data: bytearray) -> int:
    end = len(data)
    for mark in (b"\n", b"\r"):
        if (at := data.find(mark, 0, end)) >= 0:
            end = at
    return end


def _last_line_start(data: bytearray) -> int:
    """If it can be, that of a line with a prefix: one that a terminal folded stays in one chunk."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    tail = data[max(end - LONGEST_FOLDED_LINE_BYTES, 0) : end].decode("latin-1")
    starts = [match.end() for match in LINE_START.finditer(tail)]
    return end - len(tail) + starts[-1] if starts else end


def _with_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
