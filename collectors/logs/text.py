"""A file or a pipe as chunks of UTF-8 lines, however it was saved, in bounded memory."""

from __future__ import annotations

import codecs
import json
import zlib
from collections.abc import Iterator
from io import BufferedIOBase

from specprof.collectors.logs.prefix import LINE_START
from specprof.errors import SpecprofError

HEAD_BYTES = 4096
CHUNK_BYTES = 2 * 2**20
LONGEST_LINE_BYTES = 8 * 2**20
BLOCK_BYTES = 2**20
GZIP_MAGIC = b"\x1f\x8b"
ANY_GZIP = zlib.MAX_WBITS | 16
CUT = "\x03"  # follows a last line that has no end, so that its last number can be doubted


class Text:
    """`head` has been read from the file already, to see what it is."""

    def __init__(self, file: BufferedIOBase, name: str, head: bytes = b"") -> None:
        self.name, self.read_bytes = name, 0
        self.notices: list[str] = []
        self._file, self._head = file, head or file.read(HEAD_BYTES)

    def chunks(self) -> Iterator[bytes]:
        pending = bytearray()
        for block in self.blocks():
            pending += block
            if len(pending) < CHUNK_BYTES:
                continue
            first_end, end = _line_end(pending), max(map(pending.rfind, (b"\n", b"\r"))) + 1
            if first_end > LONGEST_LINE_BYTES:
                raise SpecprofError(
                    f"{self.name} has a line of over {LONGEST_LINE_BYTES >> 20} MiB, which is more "
                    "than a log may have. Leave it out, for example with `cut -c 1-100000`."
                )
            if end := _before_last_start(pending, end):
                yield _with_newlines(bytes(pending[:end]))
                del pending[:end]
        if pending:
            rest = _with_newlines(bytes(pending))
            yield rest if rest.endswith(b"\n") else rest + f"{CUT}\n".encode()

    def blocks(self) -> Iterator[bytes]:
        return _as_utf8(self._unzipped())

    def _raw_blocks(self) -> Iterator[bytes]:
        block = self._head
        while block:
            self.read_bytes += len(block)
            yield block
            try:
                block = self._file.read1(BLOCK_BYTES)
            except KeyboardInterrupt:
                if self._file.seekable():
                    raise
                return  # the way to end `docker logs --follow`

    def _unzipped(self) -> Iterator[bytes]:
        if not self._head.startswith(GZIP_MAGIC):
            yield from self._raw_blocks()
            return
        stream = zlib.decompressobj(ANY_GZIP)
        try:
            for block in self._raw_blocks():
                while block.strip(b"\0") if stream.eof else block:
                    if stream.eof:  # joined files
                        stream = zlib.decompressobj(ANY_GZIP)
                    yield stream.decompress(block, BLOCK_BYTES)
                    block = stream.unused_data if stream.eof else stream.unconsumed_tail
            yield stream.flush()
        except zlib.error:
            raise SpecprofError(f"{self.name} is a damaged gzip file. Copy it again.") from None
        if not stream.eof:
            self.notices.append("the gzip data are cut short, and were read as far as they go")


def start_of(head: bytes) -> str:
    """The text that a file's first bytes hold. Binary data show as control characters."""
    if head.startswith(GZIP_MAGIC):
        try:
            head = zlib.decompressobj(ANY_GZIP).decompress(head, HEAD_BYTES)
        except zlib.error:
            return "\0"
    head = _without_hole(head)
    return head.decode(json.detect_encoding(head), "replace")


def _without_hole(start: bytes) -> bytes:
    """A log that was truncated while its server wrote to it starts with zeros."""
    return start.lstrip(b"\0") if start.startswith(b"\0\0\0\0") else start


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(filter(None, map(_without_hole, blocks)), b"")
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield decoder.decode(first).encode()
    yield from (decoder.decode(block).encode() for block in blocks)


def _line_end(data: bytearray) -> int:
    end = data.find(b"\n") % (len(data) + 1)
    return data.find(b"\r", 0, end) % (end + 1)


def _before_last_start(data: bytearray, end: int) -> int:
    """So that a line that a terminal folded stays in one chunk."""
    tail = data[max(end - HEAD_BYTES, 0) : end].decode("latin-1")
    starts = [match.end() for match in LINE_START.finditer(tail)]
    return end - len(tail) + starts[-1] if starts else end


def _with_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
