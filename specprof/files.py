"""Creating output files: never over another unasked, and for the user who called."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from specprof.errors import SpecprofError


def check_can_create(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path):
        if not path.is_file():
            raise SpecprofError(f"{path} is not a regular file. Give -o a file's name.")
        if not overwrite:
            raise SpecprofError(f"{path} exists. Give -o another name, or add --force.")
    if not path.parent.is_dir():
        raise SpecprofError(f"the folder {path.parent} does not exist. Create it, or change -o.")
    if not os.access(path.parent, os.W_OK):
        raise SpecprofError(f"the folder {path.parent} is not writable. Give -o another place.")


def create(path: Path, overwrite: bool) -> None:
    """Make an empty file. Under sudo it belongs to the user who called."""
    check_can_create(path, overwrite)
    try:
        if overwrite:
            path.unlink(missing_ok=True)
        with path.open("xb") as file, suppress(KeyError, ValueError, PermissionError):
            if os.geteuid() == 0:
                os.fchown(file.fileno(), int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))
    except OSError as error:
        raise SpecprofError(f"cannot create {path}: {error.strerror}.") from None
