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
    def __init__(self, process, fd):
        self.process, self.fd = process, fd
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    def text(self):
        with suppress(OSError):  # the command has closed its end
            while select.select([self.fd], [], [], 0)[0]:
                self._stream.feed(os.read(self.fd, 65536))
        return "\n".join(self._screen.display)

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


@contextmanager
def in_terminal(*arguments):
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
    process = subprocess.Popen(
        ["setsid", "--ctty", *SPECPROF, *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm-256color", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)},
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
