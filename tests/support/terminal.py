"""Running a command in a pseudo-terminal, and reading its screen."""

import fcntl
import os
import select
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

import pyte

from tests.support.cli import SPECPROF, wait_until

COLUMNS, ROWS = 100, 40


class Terminal:
    def __init__(self, process, fd, size=(COLUMNS, ROWS)):
        self.process, self.fd = process, fd
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)

    def text(self):
        with suppress(OSError):  # the command has closed its end
            while select.select([self.fd], [], [], 0)[0]:
                self._stream.feed(os.read(self.fd, 65536))
        return "\n".join(self._screen.display)

    def unwrapped_text(self):
        """For a line with a path in it, which can wrap anywhere."""
        return self.text().replace("\n", "")

    def cells(self):
        """Every character with its colours, as pyte has them."""
        self.text()
        return [cell for row in self._screen.buffer.values() for cell in row.values()]

    def resize(self, size):
        self._screen.resize(*reversed(size))
        _set_size(self.fd, size)

    def wait_for(self, *phrases):
        try:
            wait_until(lambda: all(phrase in self.text() for phrase in phrases))
        except AssertionError:
            raise AssertionError(f"{phrases} did not appear in:\n{self.text()}") from None

    def press(self, key):
        os.write(self.fd, key.encode())

    def exit_code(self):
        wait_until(lambda: self.text() and self.process.poll() is not None)
        return self.process.returncode

    def hang_up(self):
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self.fd)


def _set_size(fd, size):
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HHHH", *reversed(size), 0, 0))


@contextmanager
def in_terminal(*arguments, size=(COLUMNS, ROWS), command=SPECPROF, cwd=None, **environment):
    ours, theirs = os.openpty()
    _set_size(ours, size)
    unset = ("COLUMNS", "LINES", "NO_COLOR", "COLORTERM")
    inherited = {name: value for name, value in os.environ.items() if name not in unset}
    process = subprocess.Popen(
        ["setsid", "--ctty", *command, *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=cwd,
        env={**inherited, "TERM": "xterm-256color", **environment},
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours, size)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
