"""The way of every record into the ring, from any thread."""

from __future__ import annotations

import _thread
import os
from collections import deque

from specprof.collectors.probe.ring import Ring


class Outbox:
    """No thread waits for another: a record that finds one writing is left for the next."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._pid = os.getpid()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._writing = _thread.allocate_lock()

    def send(self, kind: int, body: bytes) -> None:
        if os.getpid() != self._pid:
            raise ChildProcessError("a fork of the server must not write to its parent's ring")
        if self._waiting or not self._writing.acquire(False):
            self._waiting.append((kind, body))
            self.flush()
            return
        try:
            self._ring.write(kind, body)
        finally:
            self._writing.release()

    def flush(self) -> None:
        if self._waiting and self._writing.acquire(False):
            try:
                while self._waiting:
                    self._ring.write(*self._waiting.popleft())
            finally:
                self._writing.release()
