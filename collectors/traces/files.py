"""Finding the traces among files, folders and archives, by their content."""

from __future__ import annotations

import codecs
import gzip
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import IO, NamedTuple

from specprof.collectors.traces.stream import unzipped
from specprof.errors import SpecprofError
from specprof.files import SQLITE_MAGIC
from specprof.redaction import plain_text

HEAD_BYTES = 4096
TAR_MAGIC, TAR_MAGIC_AT = b"ustar", 257
TRACE_KEYS = (b"traceEvents", b"schemaVersion", b"deviceProperties", b"distributedInfo", b'"ph"')
BROKEN_ZIP = (EOFError, gzip.BadGzipFile, zlib.error)


class Content(Enum):
    TRACE = 0
    ARCHIVE = 1
    RECORDING = 2
    EMPTY = 3
    OTHER = 4


class TraceFile(NamedTuple):
    name: str  # safe to print
    file: IO[bytes]  # open until the next one is taken
    was_named: bool  # by the user, and not only found in a folder or an archive


def holds_traces(path: Path) -> bool:
    """False also where it cannot be read: opening it as a recording then says why."""
    try:
        if not path.is_file():
            return path.is_dir()
        with path.open("rb") as file:
            return _content(file) in (Content.TRACE, Content.ARCHIVE)
    except OSError:
        return False


def trace_files(paths: Mapping[str, Path]) -> Iterator[TraceFile]:
    """`paths` is keyed by the name that messages give each."""
    for name, path in paths.items():
        try:
            if path.is_dir():
                for inner in sorted(filter(Path.is_file, path.iterdir())):
                    yield from _from_path(str(inner), inner, was_named=False)
            else:
                yield from _from_path(name, path, was_named=True)
        except OSError as error:
            unread = plain_text(str(error.filename or name))
            raise SpecprofError(f"cannot read {unread}: {error.strerror}.") from None


def _from_path(name: str, path: Path, was_named: bool) -> Iterator[TraceFile]:
    if path.exists() and not path.is_file():
        raise SpecprofError(f"{plain_text(name)} is not a regular file. Pipe it to `-` instead.")
    with path.open("rb") as file:
        if _content(file) != Content.ARCHIVE:
            yield from _if_trace(TraceFile(plain_text(name), file, was_named))
            return
        file.seek(0)
        try:
            with tarfile.open(fileobj=file) as archive:
                for member in archive:
                    if member.isfile() and (inner := archive.extractfile(member)):
                        yield from _if_trace(TraceFile(plain_text(member.name), inner, False))
        except (tarfile.TarError, *BROKEN_ZIP):
            raise SpecprofError(f"{plain_text(name)} is cut or damaged. Copy it again.") from None


def _if_trace(found: TraceFile) -> Iterator[TraceFile]:
    content = _content(found.file)
    if content == Content.RECORDING:
        raise SpecprofError(
            f"{found.name} is a recording, and cannot be read together with other files. "
            "Name either one recording, or the traces of one run."
        )
    if not found.was_named:
        if content == Content.TRACE and _looks_like_a_trace(found):
            yield found
    elif content in (Content.TRACE, Content.EMPTY):
        yield found
    else:
        raise SpecprofError(f"{found.name} is not a torch profiler trace. Leave it out.")


def _looks_like_a_trace(found: TraceFile) -> bool:
    """A folder of traces often holds a benchmark's JSON and logs too."""
    try:
        head = unzipped(found.file).read(HEAD_BYTES)
    except BROKEN_ZIP:
        return "json" in Path(found.name).name
    return any(key in head for key in TRACE_KEYS)


def _content(file: IO[bytes]) -> Content:
    stream = unzipped(file)
    try:
        head = stream.read(HEAD_BYTES)
    except BROKEN_ZIP:
        return Content.TRACE  # engines write no other gzip file, and reading it says what is wrong
    if head.startswith(SQLITE_MAGIC):
        return Content.RECORDING
    if head.startswith(TAR_MAGIC, TAR_MAGIC_AT):
        return Content.ARCHIVE
    text = b"".join(head.removeprefix(codecs.BOM_UTF8).split())
    # A log can begin with a bracket too.
    if text.startswith((b'{"', b"[{")):
        return Content.TRACE
    return Content.OTHER if text else Content.EMPTY
