"""Finding the traces among files, folders and archives, by their content."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.user_files import BAD_GZIP, Content, UserFile
from specprof.errors import SpecprofError
from specprof.redaction import plain_text


class TraceFile(NamedTuple):
    file: UserFile  # open until the next one is taken. Its name is safe to print
    was_named: bool  # by the user, and not only found in a folder or an archive


def trace_files(paths: Mapping[str, Path]) -> Iterator[TraceFile]:
    """`paths` is keyed by the name that messages give each."""
    for name, path in paths.items():
        try:
            if path.is_dir():
                for inner in sorted(filter(Path.is_file, path.iterdir())):
                    yield from _from_path(plain_text(str(inner)), inner, was_named=False)
            else:
                yield from _from_path(plain_text(name), path, was_named=True)
        except OSError as error:
            unread = plain_text(str(error.filename or name))
            raise SpecprofError(f"cannot read {unread}: {error.strerror}.") from None


def _from_path(name: str, path: Path, was_named: bool) -> Iterator[TraceFile]:
    if path.exists() and not path.is_file():
        raise SpecprofError(f"{name} is not a regular file. Pipe it to `-` instead.")
    with path.open("rb") as opened:
        if (file := UserFile(opened, name)).content != Content.ARCHIVE:
            yield from _if_trace(file, was_named)
            return
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile() and (inner := archive.extractfile(member)):
                    yield from _if_trace(UserFile(inner, plain_text(member.name)), was_named=False)
    except (tarfile.TarError, EOFError, *BAD_GZIP):
        raise SpecprofError(f"{name} is cut or damaged. Copy it again.") from None


def _if_trace(file: UserFile, was_named: bool) -> Iterator[TraceFile]:
    if file.content == Content.RECORDING:
        raise SpecprofError(
            f"{file.name} is a recording, and cannot be read together with other files. "
            "Name either one recording, or the traces of one run."
        )
    is_damaged = file.is_cut or file.content == Content.BROKEN_GZIP  # reading it says how
    if not was_named:  # a folder of traces often holds a benchmark's JSON and logs too
        if file.content == Content.TRACE or (is_damaged and "json" in Path(file.name).name):
            yield TraceFile(file, was_named)
    elif is_damaged or file.content in (Content.TRACE, Content.JSON, Content.BLANK):
        yield TraceFile(file, was_named)
    else:
        raise SpecprofError(f"{file.name} is not a torch profiler trace. Leave it out.")
