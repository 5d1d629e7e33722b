"""Opening a user's file or pipe, however it was saved, and telling by its start what it holds.

It may be gzipped, in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and cut short.
"""

from __future__ import annotations

import codecs
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import IO, Any

from specprof.errors import SpecprofError

HEAD_BYTES = 4096
BLOCK_BYTES = 2**20
GZIP_MAGIC = b"\x1f\x8b"
BAD_GZIP = (gzip.BadGzipFile, zlib.error)  # a cut file raises EOFError instead
TAR_MAGIC, TAR_MAGIC_AT = b"ustar", 257
TRACE_KEYS = ("traceEvents", "schemaVersion", "deviceProperties", "distributedInfo", '"ph"')
USUAL_CONTROLS = frozenset("\t\n\r\x1b\b")
MOST_ODD_SHARE = 0.1  # of a text's characters


class Content(Enum):
    RECORDING = auto()  # or any other SQLite file
    TRACE = auto()
    JSON = auto()  # a server's replies, or a trace that shows its keys only later
    TEXT = auto()
    BLANK = auto()  # nothing but white space or zeros
    ARCHIVE = auto()
    FOLDER = auto()
    BROKEN_GZIP = auto()
    OTHER = auto()


class OtherContent(SpecprofError):
    """A reader found nothing that it knows, so the file may be for another."""


class UserFile:
    """Read once, from where `file` stands, through either `blocks` or `text`."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name  # for messages
        self.raw = _Rewound(file)
        self.is_cut = False  # gzip data that end too early, once that is known
        self._is_gzip = self.raw.head.startswith(GZIP_MAGIC)
        try:
            self._start = self._unzipped_head()
            self.content = _content(self._start)
        except zlib.error:
            self._start, self.content = b"", Content.BROKEN_GZIP

    def text(self, errors: str) -> io.TextIOWrapper[Any]:
        """It keeps a byte-order mark. Reading it may raise EOFError or one of BAD_GZIP."""
        return io.TextIOWrapper(self._unzipped(), encoding_of(self._start), errors)

    def blocks(self) -> Iterator[bytes]:
        """As UTF-8, and as far as it goes. What is UTF-8 already is not checked, for speed."""
        blocks = self._blocks()
        first = next(filter(None, map(_without_hole, blocks)), b"")
        blocks = itertools.chain([first], blocks)
        if (encoding := encoding_of(first)) != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))
        yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        yield from blocks

    def _blocks(self) -> Iterator[bytes]:
        stream = self._unzipped()
        try:
            while block := stream.read1(BLOCK_BYTES):
                yield block
        except EOFError:
            self.is_cut = True
        except BAD_GZIP:
            raise SpecprofError(f"{self.name} is a damaged gzip file. Copy it again.") from None
        except KeyboardInterrupt:  # on a pipe, the way to end `docker logs --follow`
            if not self.raw.is_pipe:
                raise

    def _unzipped(self) -> gzip.GzipFile | io.BufferedReader[Any]:
        stream = io.BufferedReader(self.raw)
        return gzip.GzipFile(fileobj=stream) if self._is_gzip else stream

    def _unzipped_head(self) -> bytes:
        if not self._is_gzip:
            return self.raw.head
        stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
        start = stream.decompress(self.raw.head, HEAD_BYTES)
        self.is_cut = not stream.eof and max(len(start), len(self.raw.head)) < HEAD_BYTES
        return start


class _Rewound(io.RawIOBase):
    """All of a file, though its `head` has been read ahead. A pipe cannot go back by itself."""

    def __init__(self, file: Any) -> None:
        self._file, self.is_pipe = file, not file.seekable()
        self.head: bytes = file.read(HEAD_BYTES)
        self._rest_of_head = io.BytesIO(self.head)
        self.read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._rest_of_head.readinto(buffer) or self._file.readinto1(buffer)
        self.read_bytes += size
        return size


def standard_input() -> IO[bytes]:
    if sys.stdin is None or sys.stdin.isatty():
        raise SpecprofError("`-` reads standard input, and nothing is piped to it. Name a file.")
    return sys.stdin.buffer


def encoding_of(start: bytes) -> str:
    """The one in which the first character is a byte-order mark, or is of the Latin alphabet."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        first = start[:4].decode(encoding, "replace")[:1]
        if first == "\ufeff" or "\0" < first <= "\xff":
            return encoding
    return "utf-8"


def _without_hole(start: bytes) -> bytes:
    """A log that was truncated while its server wrote to it starts with zeros."""
    return start.lstrip(b"\0") if start.startswith(b"\0\0\0\0") else start


def _content(start: bytes) -> Content:
    if start.startswith(b"SQLite format"):
        return Content.RECORDING
    if start.startswith(TAR_MAGIC, TAR_MAGIC_AT):
        return Content.ARCHIVE
    start = _without_hole(start)
    text = start.decode(encoding_of(start), "replace").removeprefix("\ufeff")
    words = "".join(text.split())
    if words.startswith(('{"', "[{")):  # a log can begin with a bracket too
        return Content.TRACE if any(key in text for key in TRACE_KEYS) else Content.JSON
    odd = sum(c == "\ufffd" or (c < " " and c not in USUAL_CONTROLS) for c in text)
    if odd > MOST_ODD_SHARE * len(text):
        return Content.OTHER
    return Content.TEXT if words else Content.BLANK
