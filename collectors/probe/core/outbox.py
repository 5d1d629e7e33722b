"""The way of every record into the ring, from any thread."""

from __future__ import annotations

import _thread
import os
from collections import deque
from itertools import repeat

from specprof.collectors.probe.interruptions import NO_WAIT
from specprof.collectors.probe.ring import Ring


class Outbox:
    """No thread waits for another: a record that finds one writing is left for the next."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._pid = os.getpid()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._writing = _thread.allocate_lock()
        # As with NO_WAIT, but made once: each turn of a loop over this tries the lock.
        self._tries = map(self._writing.acquire, repeat(False))

    def send(self, kind: int, body: bytes) -> None:
        if os.getpid() != self._pid:
            raise ChildProcessError("a fork of the server must not write to its parent's ring")
        if not self._waiting:
            for is_held in self._tries:
                if is_held:
                    try:
                        self._ring.write(kind, body)
                    finally:
                        self._writing.release()
                    return
                break
        self._waiting.append((kind, body))
        self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        [is_held] = map(self._writing.acquire, NO_WAIT)
        if is_held:
            try:
                self._write_waiting()
            finally:
                self._writing.release()

    def _write_waiting(self) -> None:
        """Apart, since in some versions a signal at the end of a loop skips the `finally`."""
        while self._waiting:
            self._ring.write(*self._waiting.popleft())
