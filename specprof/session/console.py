"""Lines for the user."""

from __future__ import annotations

import os
import sys


def say(line: str, to_stdout: bool = False) -> None:
    stream = sys.stdout if to_stdout else sys.stderr
    stream.write(f"{line}\n")  # in one piece, so that no other thread's line comes between
    stream.flush()


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.isatty(2)
