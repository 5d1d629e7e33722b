"""Opening a user's file or pipe, however it was saved, and telling by its start which reader fits.

Every reader gets its text from here. `filetype` names the compression, and the standard library
names the encoding. Statistical detectors, such as chardet, misjudge logs with colour codes or
progress bars, and xopen drops the last of a gzip file that is cut short.

Nodes under Ray import this module and have few packages, so libraries are imported on use.
"""

from __future__ import annotations

import importlib
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any

from specprof.collectors.file_kinds import Kind, binary_kind, kind_of
from specprof.errors import SpecprofError
from specprof.files import SQLITE_MAGIC

START_BYTES = 2**16
BLOCK_BYTES = 2**16  # larger blocks leave the CPU's cache, and decode several times slower
JUDGED_CHARACTERS = 4096  # for whether it is text
LONGEST_HOLE_BYTES = 2**33
DECOMPRESSORS = {  # modules, by the name that `filetype` gives each format
    "gz": "gzip",
    "bz2": "bz2",
    "xz": "lzma",
    "zst": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
JSON_START = re.compile(r'[\s\[]*\{\s*"')  # a log can begin with a bracket too
TRACE_KEY = re.compile(r'"(?:traceEvents|deviceProperties|distributedInfo)"\s*:|"ph"\s*:\s*"')
ODD_CHARACTER = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
MOST_ODD_SHARE, LEAST_ASCII_SHARE = 0.1, 0.02  # of a text's characters


class Content(Enum):
    RECORDING = auto()  # or any other SQLite file
    TRACE = auto()
    JSON = auto()  # a server's replies, or a trace that shows its keys only later
    TEXT = auto()
    BLANK = auto()  # nothing but white space or zeros
    TAR = auto()
    ZIP = auto()
    DAMAGED = auto()  # compressed, and nothing comes out of it
    OTHER = auto()


class OtherContent(SpecprofError):
    """A reader found nothing that it knows, so the file may be for another."""


class DamagedFile(SpecprofError):
    """Its compressed data are wrong. Those that only end early set `UserFile.is_cut`."""


class UserFile:
    """Read once, from where `file` stands, through `blocks`, `text` or `unpacked`.

    `was_found` is for a file in a folder or an archive, which the user did not name.
    """

    def __init__(self, file: IO[bytes], name: str, was_found: bool = False) -> None:
        import filetype

        self.name, self.was_found = name, was_found  # the name is for messages
        self._saved = _Saved(file, name)
        packed = _Rewound(self._saved)
        self.compression = DECOMPRESSORS.get(filetype.guess_extension(packed.start))
        self._unpacking = _Unpacking(packed, self.compression, name) if self.compression else None
        self._rewound = _Rewound(self._unpacking) if self._unpacking else packed
        self._rewound.skip_hole()
        self._start = self._rewound.start
        self._encoding = json.detect_encoding(self._start)  # UTF-8, -16 or -32, marked or not
        self._first_text = self._start.decode(self._encoding, "replace")
        self.content = self._content()

    @property
    def read_bytes(self) -> int:
        """Of the file as it was saved."""
        return self._saved.read_bytes

    @property
    def is_cut(self) -> bool:
        """Whether compressed data ended too early. It is known once they have been read."""
        return self._unpacking is not None and self._unpacking.is_cut

    @property
    def is_text(self) -> bool:
        return self.content in (Content.TEXT, Content.JSON, Content.TRACE)

    def blocks(self) -> Iterator[str]:
        """All of `text`, as far as it goes, with bad bytes replaced."""
        text = self.text("replace")
        while block := text.read(BLOCK_BYTES):
            yield block

    def text(self, errors: str) -> io.TextIOWrapper[Any]:
        """With no byte-order mark, and with every line end as a line feed."""
        return io.TextIOWrapper(self.unpacked(), self._encoding, errors)

    def unpacked(self) -> io.BufferedReader[Any]:
        return io.BufferedReader(self._rewound)

    def kind(self) -> Kind | None:
        """What it seems to be, for the message about a file that no reader took."""
        return kind_of(self.name, self._start, self._first_text, self.is_text)

    def _content(self) -> Content:
        from filetype.types.archive import Tar, Zip

        start, text = self._start, self._first_text.replace("\0", "")
        if not start and self._unpacking and (self.is_cut or self._rewound.damage):
            return Content.DAMAGED
        if start.startswith(SQLITE_MAGIC[:-3]):  # its reader says what is wrong with the rest
            return Content.RECORDING
        if Tar().match(start) and b"\0" in start:
            return Content.TAR
        if binary_kind(start):  # some are zip files, and some start with text
            return Content.OTHER
        if Zip().match(start):
            return Content.ZIP
        if JSON_START.match(text):
            return Content.TRACE if TRACE_KEY.search(text) else Content.JSON
        if not text.strip():
            return Content.BLANK
        text = text[:JUDGED_CHARACTERS]
        odd, in_ascii = ODD_CHARACTER.subn("", text)[1], len(text.encode("ascii", "ignore"))
        is_text = odd <= MOST_ODD_SHARE * len(text) and in_ascii >= LEAST_ASCII_SHARE * len(text)
        return Content.TEXT if is_text else Content.OTHER


@contextmanager
def open_user_file(path: Path, name: str = "", was_found: bool = False) -> Iterator[UserFile]:
    name = name or str(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(name, error) from None
    with file:
        yield UserFile(file, name, was_found)


def standard_input() -> IO[bytes]:
    if sys.stdin is None or sys.stdin.isatty():
        raise SpecprofError("`-` reads standard input, and nothing is piped to it. Name a file.")
    return sys.stdin.buffer


def unreadable(name: str, error: OSError) -> SpecprofError:
    return SpecprofError(f"cannot read {name}: {error.strerror}.")


def cut_or_damaged(name: str) -> DamagedFile:
    return DamagedFile(f"{name} is cut short or damaged, and does not decompress. Copy it again.")


class _Saved:
    """A file's bytes as they come. Ctrl-C ends a pipe, as that of `docker logs --follow`."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name, self._has_ended = file, name, False
        self.read_bytes = 0

    def readinto(self, buffer: Any) -> int:
        try:
            size: int = 0 if self._has_ended else self._file.readinto1(buffer)
        except KeyboardInterrupt:
            if self._file.seekable() or not self.read_bytes:
                raise
            size, self._has_ended = 0, True
        except OSError as error:
            raise unreadable(self._name, error) from None
        self.read_bytes += size
        return size


class _Unpacking:
    """What compressed data hold, as far as they go."""

    def __init__(self, packed: _Rewound, module: str, name: str) -> None:
        try:
            self._file = importlib.import_module(module).open(io.BufferedReader(packed))
        except ImportError:  # a Python that was built without the format's library
            raise SpecprofError(f"this Python lacks {module}. Unpack {name} first.") from None
        self._name, self.is_cut = name, False

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.is_cut else self._file.read1(len(buffer))
        except EOFError:
            data, self.is_cut = b"", True
        except SpecprofError:
            raise
        except Exception:  # each format has errors of its own
            raise cut_or_damaged(self._name) from None
        buffer[: len(data)] = data
        return len(data)


class _Rewound(io.RawIOBase):
    """All of a stream, though its `start` has been read ahead. A pipe cannot go back by itself."""

    def __init__(self, source: _Saved | _Unpacking) -> None:
        self._source = source
        self.damage: DamagedFile | None = None  # met while reading ahead, and raised in its turn
        self._read_ahead(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._ahead.readinto(buffer):
            return size
        if self.damage:
            raise self.damage
        return self._source.readinto(buffer)

    def skip_hole(self) -> None:
        """A log that was truncated while its server wrote to it starts with zeros."""
        if not self.start.startswith(bytes(4)):
            return
        zeros = bytes(START_BYTES)
        for _ in range(LONGEST_HOLE_BYTES // START_BYTES):
            if self.start != zeros:
                break
            self._read_ahead(b"")
        self._read_ahead(self.start.lstrip(b"\0"))

    def _read_ahead(self, known: bytes) -> None:
        start, size = memoryview(bytearray(known.ljust(START_BYTES))), len(known)
        try:
            while size < START_BYTES and not self.damage:
                if not (more := self._source.readinto(start[size:])):
                    break
                size += more
        except DamagedFile as damage:
            self.damage = damage
        self.start = bytes(start[:size])
        self._ahead = io.BytesIO(self.start)
