"""Private temporary copies, for what cannot be read where it lies. They are named by number."""

from __future__ import annotations

import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from specprof.errors import SpecprofError

MOST_COPIED_BYTES = 4 * 2**30  # in all
PIECE_BYTES = 2**20  # more than the first block of any compressed file, so it tells its content


class Copies:
    """They last as long as `stack`. No folder is made until one is needed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._numbers, self._copied_bytes = stack, itertools.count(), 0
        self.folder: Path | None = None

    def of_start(self, source: IO[bytes], name: str) -> Path:
        """`complete` adds the rest."""
        try:
            if self.folder is None:
                folder = tempfile.TemporaryDirectory(prefix="specprof-")
                self.folder = Path(self._stack.enter_context(folder))
        except OSError as error:
            raise _not_saved(name, error) from None
        path = self.folder / str(next(self._numbers))
        self._append(path, source.read(PIECE_BYTES), name)
        return path

    def complete(self, path: Path, source: IO[bytes], name: str, size_bytes: int = 0) -> Path:
        """With the whole size, where that is known, too much is refused before it is copied."""
        self._check_room(size_bytes - path.stat().st_size, name)
        while piece := source.read(PIECE_BYTES):
            self._append(path, piece, name)
        return path

    def of(self, source: IO[bytes], name: str) -> Path:
        return self.complete(self.of_start(source, name), source, name)

    def drop(self, path: Path) -> None:
        self._copied_bytes -= path.stat().st_size
        path.unlink()

    def _append(self, path: Path, piece: bytes, name: str) -> None:
        self._check_room(len(piece), name)
        self._copied_bytes += len(piece)
        try:
            with path.open("ab") as file:
                file.write(piece)
        except OSError as error:
            raise _not_saved(name, error) from None

    def _check_room(self, more_bytes: int, name: str) -> None:
        if self._copied_bytes + more_bytes > MOST_COPIED_BYTES:
            raise SpecprofError(
                f"{name} takes the temporary copies past {MOST_COPIED_BYTES >> 30} GiB. "
                "Unpack it to a file or a folder, and name that."
            )


def _not_saved(name: str, error: OSError) -> SpecprofError:
    return SpecprofError(
        f"cannot make a temporary copy of {name}: {error.strerror}. "
        "Set TMPDIR to a folder with room, or unpack it yourself."
    )
