"""Disk space that is set aside, so that a recording can be finished when the disk fills up."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

LARGEST_BYTES = 16 * 2**20  # several seconds of 8 busy ranks
LARGEST_SHARE = 0.5  # of what is free


class Reserve:
    """It is a file without a name, so it goes with the process."""

    def __init__(self, folder: Path) -> None:
        self._file: BinaryIO | None = None
        if sys.platform == "linux":
            with suppress(OSError):  # then there is none
                size_bytes = min(LARGEST_BYTES, int(shutil.disk_usage(folder).free * LARGEST_SHARE))
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                os.posix_fallocate(self._file.fileno(), 0, size_bytes)

    @property
    def is_all_that_is_left(self) -> bool:
        if self._file is None:
            return False
        fd = self._file.fileno()
        # Some file systems always count no free block. There the reserve is empty too.
        return os.fstatvfs(fd).f_bfree == 0 and os.fstat(fd).st_size > 0

    def release(self) -> bool:
        """Whether there was any left."""
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.truncate(0)  # some file systems free a closed file only later
            file.close()
        return file is not None
