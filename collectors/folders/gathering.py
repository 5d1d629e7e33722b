"""Looking through a folder or an archive, and those inside it. No link is followed."""

from __future__ import annotations

import os
import stat
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from specprof.collectors.file_kinds import Kind
from specprof.collectors.folders.copies import Copies
from specprof.collectors.folders.order import reading_order
from specprof.collectors.user_files import (
    Content,
    UserFile,
    cut_or_damaged,
    open_user_file,
    unreadable,
)
from specprof.errors import SpecprofError
from specprof.redaction import plain_text

MOST_ENTRIES = 10_000  # files and folders
MOST_TAR_BYTES = 32 * 2**30  # of all members: in a tar, even those passed over must be unpacked
MOST_NESTED_ARCHIVES = 3
DEEPEST_FOLDER = 32
NOT_LOOKED_AT = ("__MACOSX", "__pycache__")
READ = (Content.TRACE, Content.RECORDING)
NARROW_IT = "Name a folder inside it, or the files themselves."


class FoundFile(NamedTuple):
    name: str  # for messages: that of the folder or archive, and its own below that
    content: Content
    path: Path  # its own, or that of its copy
    kind: Kind | None  # for the message, if no reader takes it


class Gathering:
    """What one folder or archive holds."""

    def __init__(self, name: str, copies: Copies) -> None:
        self._name, self._copies = name, copies
        self._files: list[FoundFile] = []
        self._entries = self._tar_bytes = 0
        self.unread = Counter[str]()  # of what was not even opened, by what it is

    @property
    def files(self) -> list[FoundFile]:
        return sorted(self._files, key=lambda file: reading_order(file.name))

    def add_folder(self, path: Path) -> None:
        # All are listed before any is opened, so that too many are refused at once.
        for name, inner in list(self._listed(path, self._name.rstrip("/"), 0)):
            if Path(f"{inner}-wal").exists():  # only SQLite may open a file that it is writing
                self._files.append(FoundFile(name, Content.RECORDING, inner, None))
            elif not os.access(inner, os.R_OK):
                self.unread["without the permission to read"] += 1
            else:
                self._add(_identified(name, inner), 0)

    def add_archive(self, file: UserFile, path: Path | None, depth: int = 0) -> None:
        """`path` is none for a pipe."""
        if depth >= MOST_NESTED_ARCHIVES:
            raise SpecprofError(
                f"{self._name} has archives nested over {MOST_NESTED_ARCHIVES} deep. Unpack it."
            )
        with _archive_errors(file.name):
            if file.content == Content.TAR:
                self._add_tar(file, depth)
            elif path is None or file.compression:  # a zip file's index is at its end
                self._add_zip(file.name, self._copies.of(file.unpacked(), file.name), depth)
            else:
                self._add_zip(file.name, path, depth)

    def _listed(self, folder: Path, name: str, depth: int) -> Iterator[tuple[str, Path]]:
        if depth > DEEPEST_FOLDER:
            raise SpecprofError(f"{self._name} is over {DEEPEST_FOLDER} folders deep. {NARROW_IT}")
        try:
            entries = os.scandir(folder)
        except OSError as error:
            if not depth:
                raise unreadable(self._name, error) from None
            self.unread["without the permission to read"] += 1
            return
        with entries:
            for entry in entries:
                self._count(1)
                inner = f"{name}/{plain_text(entry.name)}"
                if _is_hidden(entry.name):
                    continue
                if entry.is_symlink():
                    self.unread["behind a symbolic link"] += 1
                elif entry.is_dir():
                    yield from self._listed(Path(entry), inner, depth + 1)
                elif entry.is_file():
                    yield inner, Path(entry)

    def _add_tar(self, file: UserFile, depth: int) -> None:
        stream = file.unpacked()
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                self._count(1)
                self._tar_bytes += member.size
                if self._tar_bytes > MOST_TAR_BYTES:
                    raise SpecprofError(
                        f"{file.name} holds over {MOST_TAR_BYTES >> 30} GiB. Unpack what you need."
                    )
                if _is_hidden(member.name):
                    continue
                if member.issym():
                    self.unread["behind a symbolic link"] += 1
                elif member.isfile() and (source := archive.extractfile(member)):
                    self._add_member(file.name, member.name, member.size, source, depth)
        # tarfile takes a cut header for the end, and reads no further than that, to a checksum.
        stream.read(tarfile.RECORDSIZE * 128)
        if file.is_cut or (not file.compression and file.read_bytes <= archive.offset + 511):
            raise cut_or_damaged(file.name)

    def _add_zip(self, name: str, path: Path, depth: int) -> None:
        with zipfile.ZipFile(path) as archive:
            self._count(len(archive.infolist()))
            for member in archive.infolist():
                inner = member.filename.replace("\\", "/")  # as older PowerShell writes it
                if inner.endswith("/") or _is_hidden(inner):
                    continue
                if member.flag_bits & 1:
                    raise SpecprofError(f"{name} needs a password. Unpack it first.")
                if stat.S_ISLNK(member.external_attr >> 16):
                    self.unread["behind a symbolic link"] += 1
                    continue
                with archive.open(member) as source:
                    self._add_member(name, inner, member.file_size, source, depth)

    def _add_member(
        self, archive: str, member: str, size_bytes: int, source: IO[bytes], depth: int
    ) -> None:
        parts = [part for part in member.split("/") if part not in ("", ".", "..")]
        name = "/".join([archive, *map(plain_text, parts)])
        found = _identified(name, self._copies.of_start(source, name))
        if found.content == Content.OTHER:
            self._copies.drop(found.path)
        else:
            self._copies.complete(found.path, source, name, size_bytes)
            if found.content in (Content.BLANK, Content.DAMAGED):  # perhaps only its start is
                found = _identified(name, found.path)
        self._add(found, depth + 1)

    def _add(self, found: FoundFile, depth: int) -> None:
        if found.content in (Content.TAR, Content.ZIP):
            with open_user_file(found.path, found.name) as file:
                self.add_archive(file, found.path, depth)
        elif found.content != Content.BLANK:
            self._files.append(found)

    def _count(self, entries: int) -> None:
        self._entries += entries
        if self._entries > MOST_ENTRIES:
            raise SpecprofError(f"{self._name} holds over {MOST_ENTRIES:,} files. {NARROW_IT}")


def _identified(name: str, path: Path) -> FoundFile:
    with open_user_file(path, name) as file:
        return FoundFile(name, file.content, path, None if file.content in READ else file.kind())


def _is_hidden(name: str) -> bool:
    parts = [part for part in name.split("/") if part not in (".", "..")]
    return any(part.startswith(".") or part in NOT_LOOKED_AT for part in parts)


@contextmanager
def _archive_errors(name: str) -> Iterator[None]:
    try:
        yield
    except SpecprofError:
        raise
    except NotImplementedError:
        raise SpecprofError(f"{name} is packed in a way that Python lacks. Unpack it.") from None
    except Exception:  # tarfile, zipfile and each decompressor have errors of their own
        raise cut_or_damaged(name) from None
