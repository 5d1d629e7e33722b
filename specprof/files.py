"""Creating output files: whole, never over another unasked, and for the user who called."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from specprof.errors import SpecprofError

if sys.platform != "win32":
    import fcntl

SQLITE_MAGIC = b"SQLite format 3\0"
USUAL, PRIVATE = 0o666, 0o600  # modes, from which the umask may take more
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")  # of the files that a killed recording leaves
# How each of those starts, unless it is still blank.
COMPANION_MAGICS = (b"\x37\x7f\x06", (3007000).to_bytes(4, sys.byteorder), b"\xd9\xd5\x05\xf9")

_logs_written_here: set[Path] = set()  # known also where there are no locks


def check_can_create(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path):
        if not path.is_file():
            raise SpecprofError(f"{path} is not a regular file. Give -o a file's name.")
        if not overwrite:
            raise _exists(path)
        if is_being_recorded(path):
            raise in_use(path)
    for name in companions(path):
        if os.path.lexists(name) and not _is_left_by_sqlite(Path(name)):
            raise SpecprofError(f"SQLite would take {name} for its own. Give -o another name.")
    if not path.parent.is_dir():
        raise SpecprofError(f"the folder {path.parent} does not exist. Create it, or change -o.")
    if not os.access(path.parent, os.W_OK):
        raise SpecprofError(f"the folder {path.parent} is not writable. Give -o another place.")


def create(path: Path, mode: int = USUAL) -> None:
    """Make an empty file. Under sudo it belongs to the user who called."""
    check_can_create(path, overwrite=False)
    with _explained(path):
        _create_for_caller(path, mode)


def create_folder(path: Path) -> None:
    """Unless it exists. Under sudo it belongs to the user who called."""
    with _explained(path), suppress(FileExistsError):
        path.mkdir()
        _give_to_caller(path)


@contextmanager
def drafted(path: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a new file that becomes `path` once the block has filled it, and not if that fails."""
    with _draft_name(path, overwrite) as draft:
        _create_for_caller(draft, USUAL)
        yield draft


@contextmanager
def written(path: Path, overwrite: bool, mode: int = USUAL) -> Iterator[BinaryIO]:
    """Like `drafted`. Where a file can be without a name, not even SIGKILL leaves a part of it."""
    with _draft_name(path, overwrite) as draft:
        unnamed = _open_unnamed(path.parent, mode)
        with unnamed or _open_new(draft, mode) as file:
            _give_to_caller(file)
            yield file
            file.flush()
            os.fsync(file.fileno())  # some file systems tell only now that they are full
            if unnamed:  # Python follows the link only if it is given a descriptor
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())


def remove(path: Path) -> None:
    """A recording, with what SQLite keeps beside it."""
    for name in (str(path), *companions(path)):
        Path(name).unlink(missing_ok=True)


def unused_names(stem: str, suffix: str) -> Iterator[Path]:
    """STEM, STEM-1, STEM-2 and so on, but for those that exist."""
    for number in itertools.count():
        name = Path(f"{stem}-{number}{suffix}" if number else f"{stem}{suffix}")
        if not os.path.lexists(name):
            yield name


def companions(path: Path) -> list[str]:
    return [f"{path}{suffix}" for suffix in SQLITE_SUFFIXES]


def identity(file: Path | str | int) -> tuple[int, int] | None:
    """The same for every link to a file, and for every spelling of its path."""
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def head(path: Path, size_bytes: int = len(SQLITE_MAGIC)) -> bytes:
    """Enough to tell SQLite's files by. Nothing, unless it is a regular file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size_bytes)
    return b""


def mark_as_being_recorded(path: Path, until: ExitStack) -> None:
    """It locks the -wal file: closing the recording itself would drop SQLite's locks on it."""
    log = _log_of(path)
    _logs_written_here.add(log)
    until.callback(_logs_written_here.discard, log)
    if sys.platform != "win32":
        with suppress(OSError):  # a file system without locks
            fcntl.flock(until.enter_context(log.open("r+b")), fcntl.LOCK_EX)


def is_being_recorded(path: Path) -> bool:
    if _log_of(path) in _logs_written_here:
        return True
    if sys.platform == "win32":  # which removes no file that is open
        return False
    with suppress(OSError), _log_of(path).open("rb") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def in_use(path: Path) -> SpecprofError:
    return SpecprofError(
        f"{path} is in use by another specprof. Give -o another name, or stop that one."
    )


def _log_of(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}-wal")


def _is_left_by_sqlite(path: Path) -> bool:
    start = head(path)
    return path.is_file() and (start.startswith(COMPANION_MAGICS) or not any(start))


@contextmanager
def _draft_name(path: Path, overwrite: bool) -> Iterator[Path]:
    check_can_create(path, overwrite)
    draft = path.with_name(f".specprof-{os.urandom(8).hex()}")
    try:
        with _explained(path):
            yield draft
            check_can_create(path, overwrite)
            with _without_companions(path, f"{draft}-old"):
                _put_in_place(draft, path, overwrite)
    finally:
        with suppress(OSError):
            remove(draft)


@contextmanager
def _without_companions(path: Path, aside: str) -> Iterator[None]:
    """SQLite would apply an old file's log to the new one. If the old file stays, so must they."""
    moved = []
    try:
        for name, hidden in zip(companions(path), companions(Path(aside)), strict=True):
            if os.path.lexists(name):
                os.rename(name, hidden)
                moved.append((name, hidden))
        yield
    except (OSError, SpecprofError):
        for name, hidden in moved:
            os.rename(hidden, name)
        raise
    for _, hidden in moved:
        os.unlink(hidden)


def _put_in_place(draft: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            return os.link(draft, path)
        except FileExistsError:
            raise _exists(path) from None
        except OSError:  # a file system without links
            path.touch(exist_ok=False)
    return os.replace(draft, path)


def _open_new(path: Path, mode: int) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _open_unnamed(folder: Path, mode: int) -> BinaryIO | None:
    if sys.platform == "linux":
        with suppress(OSError):  # NFS has no such files
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    return None


def _create_for_caller(path: Path, mode: int) -> None:
    with _open_new(path, mode) as file:
        _give_to_caller(file)


def _give_to_caller(file: BinaryIO | Path) -> None:
    with suppress(KeyError, ValueError, PermissionError):
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            caller = int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
            if isinstance(file, Path):
                os.lchown(file, *caller)
            else:
                os.fchown(file.fileno(), *caller)


def _exists(path: Path) -> SpecprofError:
    return SpecprofError(f"{path} exists. Give -o another name, or add --force.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpecprofError(f"cannot write {path}: {error.strerror}.") from None
