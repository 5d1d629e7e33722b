"""Standard streams that cannot end a command, whether they are closed, full or no longer read.

What goes to standard error also loses its secrets.
"""

from __future__ import annotations

import errno
import io
import os
import select
import stat
import sys
from typing import Any, TextIO

from specprof.redaction import cleaned

DESCRIPTORS = STDIN, STDOUT, STDERR = 0, 1, 2

_stdout_problems: set[str] = set()


def make_safe() -> None:
    """Call it before any file is opened."""
    for fd in DESCRIPTORS:
        try:
            os.fstat(fd)
        except OSError:
            # Or the next file would get this number, and be written to by C code and children.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    # Textual draws on the stream with underscores, and waits for ever once a write has failed.
    vars(sys)["stdout"] = vars(sys)["__stdout__"] = _forgiving(sys.stdout, STDOUT, _stdout_problems)
    vars(sys)["__stderr__"] = stderr = _forgiving(sys.stderr, STDERR, set())
    vars(sys)["stderr"] = _CleanedStream(stderr)


def take_stdout_problem() -> str:
    """Why output that somebody wanted was lost since the last call, or nothing."""
    sys.stdout.flush()
    causes = ", ".join(sorted(_stdout_problems))
    _stdout_problems.clear()
    return causes and f"cannot write to standard output: {causes}"


def _forgiving(stream: Any, fd: int, problems: set[str]) -> io.TextIOWrapper:
    stream = stream or open(fd, "w", closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(
        io.BufferedWriter(_ForgivingFile(stream, problems)),
        stream.encoding,
        errors="replace" if fd == STDOUT else "backslashreplace",  # a terminal need not know "µ"
        line_buffering=True,
    )


class _CleanedStream(io.TextIOBase):
    """For standard error, where click, warnings, libraries and tracebacks write too."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def write(self, text: str) -> int:
        self._stream.write(cleaned(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


class _ForgivingFile(io.RawIOBase):
    """It drops what cannot be written."""

    def __init__(self, stream: Any, problems: set[str]) -> None:
        self._stream, self._problems = stream, problems
        self._file = getattr(stream.buffer, "raw", stream.buffer)  # Python's -u leaves no buffer
        self.name = stream.name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def isatty(self) -> bool:
        return bool(self._stream.isatty())

    def write(self, data: Any) -> int:
        try:
            # Another program may have made a shared pipe or terminal non-blocking.
            while (size_bytes := self._file.write(data)) is None:
                select.select([], [self], [])
        except OSError as error:
            if not self._has_lost_its_reader(error):
                self._problems.add(str(error.strerror))
            return len(data)
        return int(size_bytes)

    def _has_lost_its_reader(self, error: OSError) -> bool:
        is_hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self.fileno()).st_mode)
        return is_hung_up or isinstance(error, ConnectionError)
