"""The probe's thread: it hooks the server once that is ready, and unhooks when specprof goes."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from specprof.collectors.probe.core.loading import Core, best_core
from specprof.collectors.probe.first_step import FirstLines
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.mistakes import Mistake, NotImportedYet
from specprof.collectors.probe.passage import PassageTimer
from specprof.collectors.probe.ring import (
    ALLOCATED,
    HEARTBEAT,
    HOOKED,
    LOADING,
    NEW_FILTER,
    PID,
    STATE,
    STOP,
    WORD_BYTES,
    Ring,
    fence,
    is_owned,
)
from specprof.collectors.probe.tracker import Tracker

# Probes of every version find each other here, and call `is_wanted()` and `detach(note)`.
# The door of `specprof run` calls `leave_fork()`.
REGISTRY = "_specprof_probe"
POLL_S = 0.2  # each poll takes the GIL from the server for a moment
LAUNCH_POLL_S = 0.005  # a command that specprof started may have work from its first moment
LARGEST_POLLING_SHARE = 0.05
DOUBTFUL_SILENCE_S, LONGEST_SILENCE_S = 0.5, 8.0

Settle = Callable[..., None]


class Probe:
    def __init__(self, fd: int, adapter_file: str, is_launch: bool, core: Core) -> None:
        self._fd, self._adapter_file, self._is_launch = fd, adapter_file, is_launch
        self._closed = False
        self._pid = os.getpid()
        self._adapter: Any = None
        self.ring = Ring(fd)
        self.ring.words[PID] = self._pid
        if adapter_file:
            from specprof.collectors.probe.user_adapter.running import CheckedHooks
            from specprof.collectors.probe.user_adapter.steps import CheckedTracker

            self.hooks: Hooks = CheckedHooks(CheckedTracker(self.ring, core), adapter_file)
        else:
            self.hooks = Hooks(Tracker(self.ring, core))
        self.tracker = self.hooks.tracker
        hooks, stamper = self.hooks, self.tracker.stamper
        self._first_lines = FirstLines(lambda: hooks.stop_note is None and not stamper.active)
        self._passage = PassageTimer(self.tracker)

    def is_wanted(self, tries_lock: bool = True) -> bool:
        if self._closed or self.hooks.stop_note is not None or os.getpid() != self._pid:
            return False
        try:
            return not self.ring.words[STOP] and (not tries_lock or is_owned(self._fd))
        except (ValueError, OSError):  # a newer probe asks, and this one has closed meanwhile
            return False

    def detach(self, note: str) -> None:
        self.hooks.stop(note)

    def leave_fork(self) -> None:
        """In a fork, which has the probe's hooks and memory but not its thread."""
        if vars(sys).get(REGISTRY) is self:
            delattr(sys, REGISTRY)
            self._closed = True
            self.hooks.stop_in_fork()
            self.tracker.close()
            self.ring.close()
            os.close(self._fd)

    def watch(self, load_adapter: Callable[[], Any], settle: Settle) -> None:
        beat, heard_at = self.ring.words[HEARTBEAT], time.monotonic()
        is_mapped = False
        while self.is_wanted(tries_lock=self._may_try_lock(heard_at)):
            pause_s = POLL_S
            if not self.tracker.stamper.active:
                started = time.thread_time()
                with self._first_lines.looking():
                    self._hook_when_ready(load_adapter)
                settle(self._first_lines.start if self._is_launch and self._adapter_file else None)
                rest_s = min((time.thread_time() - started) / LARGEST_POLLING_SHARE, 1)
                pause_s = max(LAUNCH_POLL_S if self._is_launch else POLL_S, rest_s)
            self._first_lines.sleep(pause_s)
            if not is_mapped and self.ring.words[ALLOCATED]:
                is_mapped = True
                self.ring.map_pages()
            self.tracker.tend()
            self._passage.order_sample()
            if beat != self.ring.words[HEARTBEAT]:
                beat, heard_at = self.ring.words[HEARTBEAT], time.monotonic()
            elif time.monotonic() - heard_at > LONGEST_SILENCE_S:
                self.detach(f"specprof did not answer for {LONGEST_SILENCE_S:.0f} s")

    def close(self) -> None:
        self._closed = True
        self.detach("")
        self.tracker.stamper.flush()
        self.tracker.close()
        self.ring.leave(self.hooks.stop_note or "")
        self.ring.close()

    def _may_try_lock(self, heard_at: float) -> bool:
        """Only when in doubt: a seccomp filter that came after the probe could kill for flock."""
        return time.monotonic() - heard_at > DOUBTFUL_SILENCE_S and not self.ring.words[NEW_FILTER]

    def _watch_forks(self) -> None:
        """Not with os.register_at_fork, which cannot be undone."""
        fork = os.fork

        def fork_without_probe() -> int:
            pid = fork()
            if pid == 0:
                try:
                    self.leave_fork()
                except Exception as error:
                    if is_interruption(error):
                        raise
            return pid

        self.hooks.replace(os, "fork", fork_without_probe)

    def _hook_when_ready(self, load_adapter: Callable[[], Any]) -> None:
        server, waiting = None, ""
        try:
            self._adapter = self._adapter or load_adapter()
            server = self._adapter.locate()
        except Exception as error:
            # A server that is only starting lacks most of what an adapter looks for.
            if not (self._is_launch or isinstance(error, NotImportedYet)):
                raise
            waiting = self.hooks.explain(error)
        if server is None:
            self.tracker.describe(waiting=waiting)
            fence()
            self.ring.words[STATE] = LOADING
            return
        if not isinstance(_thread.start_new_thread, BuiltinFunctionType):  # since the probe came
            raise Mistake("the server has replaced threads, as gevent does. Run it without")
        self.tracker.describe(python=sys.version.split()[0], waiting="")
        if notice := self.tracker.core.notice:
            self.tracker.notice(notice)
        self._watch_forks()
        self.hooks.hook(self._adapter, server)
        if self.hooks.stop_note is None:
            self.tracker.stamper.active = True
            self._passage.start()
            fence()
            self.ring.words[STATE] = HOOKED


def run(
    fd: int,
    load_adapter: Callable[[], Any],
    settle: Settle,
    adapter_file: str,
    is_launch: bool,
    packed_core: str | None,
    packed_tap: str | None,
) -> None:
    """Live for one attach. `settle(action)` lets the server's main thread act, and then go on."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if any(os.pread(fd, WORD_BYTES, NEW_FILTER * WORD_BYTES)):  # it could kill for the loading
        packed_core = None
    probe = Probe(fd, adapter_file, is_launch, best_core(packed_core))
    probe.tracker.tap.packed_image = packed_tap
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
        probe.watch(load_adapter, settle)
    except BaseException as error:  # no signal handler runs on this thread
        probe.detach(f"the adapter failed: {probe.hooks.explain(error)}")
    finally:
        probe.detach("")
        if getattr(sys, REGISTRY, None) is probe:
            delattr(sys, REGISTRY)
        probe.close()
