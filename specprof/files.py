"""Creating output files: never over another unasked, and for the user who called."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from specprof.errors import SpecprofError

SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")  # of the files that a killed recording leaves


def check_can_create(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path):
        if not path.is_file():
            raise SpecprofError(f"{path} is not a regular file. Give -o a file's name.")
        if not overwrite:
            raise _exists(path)
        if _is_being_recorded(path):
            raise SpecprofError(
                f"{path} is in use by another specprof. Give -o another name, or stop that one."
            )
    if not path.parent.is_dir():
        raise SpecprofError(f"the folder {path.parent} does not exist. Create it, or change -o.")
    if not os.access(path.parent, os.W_OK):
        raise SpecprofError(f"the folder {path.parent} is not writable. Give -o another place.")


def create(path: Path, overwrite: bool) -> None:
    """Make an empty file. Under sudo it belongs to the user who called."""
    check_can_create(path, overwrite)
    with _explained(path):
        if overwrite:
            path.unlink(missing_ok=True)
        _create_for_caller(path)


@contextmanager
def drafted(path: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a new file that becomes `path` once the block has filled it, and not if that fails."""
    check_can_create(path, overwrite)
    draft = path.with_name(f".specprof-{os.urandom(8).hex()}")
    try:
        with _explained(path):
            _create_for_caller(draft)
            yield draft
            check_can_create(path, overwrite)
            _remove_companions(path)  # SQLite would apply an old file's log to the new one
            _put_in_place(draft, path, overwrite)
    finally:
        with suppress(OSError):
            draft.unlink()


def remove(path: Path) -> None:
    """A recording, with what SQLite keeps beside it."""
    path.unlink(missing_ok=True)
    _remove_companions(path)


def _remove_companions(path: Path) -> None:
    for suffix in SQLITE_SUFFIXES:
        if os.path.lexists(companion := f"{path}{suffix}"):
            os.unlink(companion)


def _put_in_place(draft: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            return os.link(draft, path)
        except FileExistsError:
            raise _exists(path) from None
        except OSError:  # a file system without links
            path.touch(exist_ok=False)
    return os.replace(draft, path)


def _create_for_caller(path: Path) -> None:
    with path.open("xb") as file, suppress(KeyError, ValueError, PermissionError):
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            os.fchown(file.fileno(), int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))


def _is_being_recorded(path: Path) -> bool:
    """SQLite holds a lock on a file for as long as it has a log open beside it."""
    if sys.platform == "win32" or not os.path.exists(f"{path}-wal"):
        return False
    import fcntl

    with suppress(OSError), path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _exists(path: Path) -> SpecprofError:
    return SpecprofError(f"{path} exists. Give -o another name, or add --force.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpecprofError(f"cannot create {path}: {error.strerror}.") from None
