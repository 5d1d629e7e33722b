"""The probe's thread: it hooks the server once that is ready, and unhooks when specprof goes."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from specprof.collectors.probe.hooks import Hooks, describe_error
from specprof.collectors.probe.ring import HEARTBEAT, HOOKED, LOADING, STATE, STOP, Ring, is_owned
from specprof.collectors.probe.tracker import Tracker

# Probes of every version find each other here, and call `is_wanted()` and `detach(note)`.
REGISTRY = "_specprof_probe"
POLL_S = 0.2  # each poll takes the GIL from the server for a moment
LONGEST_SILENCE_S = 8.0


class Probe:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._closed = False
        self.ring = Ring(fd)
        self.tracker = Tracker(self.ring)
        self.hooks = Hooks(self.tracker)

    def is_wanted(self) -> bool:
        if self._closed or self.hooks.stop_note is not None:
            return False
        return not self.ring.words[STOP] and is_owned(self._fd)

    def detach(self, note: str) -> None:
        self.hooks.stop(note)

    def hook_when_ready(self, adapter: Any) -> None:
        server = adapter.locate()
        if server is None:
            self.ring.words[STATE] = LOADING
            return
        self.tracker.describe(python=sys.version.split()[0], **adapter.describe(server))
        self.hooks.install(adapter.hooks(server, self.hooks))
        if self.hooks.stop_note is None:
            self.tracker.active = True
            self.ring.words[STATE] = HOOKED

    def watch(self, adapter: Any, settle: Callable[[], None]) -> None:
        beat, heard_at = self.ring.words[HEARTBEAT], time.monotonic()
        while self.is_wanted():
            if self.ring.words[STATE] != HOOKED:
                self.hook_when_ready(adapter)
                settle()
            time.sleep(POLL_S)
            self.tracker.flush()
            if beat != self.ring.words[HEARTBEAT]:
                beat, heard_at = self.ring.words[HEARTBEAT], time.monotonic()
            elif time.monotonic() - heard_at > LONGEST_SILENCE_S:
                self.detach(f"specprof did not answer for {LONGEST_SILENCE_S:.0f} s")

    def close(self) -> None:
        self._closed = True
        self.detach("")
        self.tracker.flush()
        self.ring.leave(self.hooks.stop_note or "")
        self.ring.close()


def run(fd: int, load_adapter: Callable[[], Any], settle: Callable[[], None]) -> None:
    """Live for one attach. `settle` lets the server's main thread go on."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    probe = Probe(fd)
    try:
        if not probe.is_wanted():
            return
        earlier = getattr(sys, REGISTRY, None)
        if earlier is not None:
            if earlier.is_wanted():
                probe.detach("another specprof is attached")
                return
            earlier.detach("a new specprof took over")
        setattr(sys, REGISTRY, probe)
        probe.watch(load_adapter(), settle)
    except Exception as error:
        probe.detach(f"the adapter failed: {describe_error(error)}")
    finally:
        probe.close()
        if getattr(sys, REGISTRY, None) is probe:
            delattr(sys, REGISTRY)
