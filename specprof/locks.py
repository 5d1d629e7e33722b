"""Names that one specprof at a time can hold. They end with their holder, and leave no file."""

from __future__ import annotations

import errno
import hashlib
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LONGEST_WAIT_S = 5.0


def try_lock(name: str, until: ExitStack) -> bool:
    """False if another process in this network namespace has it."""
    if sys.platform == "linux":
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
        try:
            holder = socket.socket(socket.AF_UNIX)
            until.enter_context(holder).bind(f"\0specprof-claim-{digest}")  # it never listens
        except OSError as error:
            return error.errno != errno.EADDRINUSE
    return True


@contextmanager
def in_turn(name: str) -> Iterator[None]:
    """Wait for the name, but not for long: its holder may be stopped, or may be no specprof."""
    deadline = time.monotonic() + LONGEST_WAIT_S
    while True:
        with ExitStack() as held:
            if try_lock(name, held) or time.monotonic() > deadline:
                yield
                return
        time.sleep(0.02)
