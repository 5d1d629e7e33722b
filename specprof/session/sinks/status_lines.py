"""The sink that says how a run is going: in lines that come once, and in the dashboard's title."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from specprof.collectors.collector import Collector
from specprof.collectors.engines.engine import Hint
from specprof.collectors.engines.registry import hint
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.session.sinks.base import Sink

IDLE_AFTER_S = 2.0
# The longer the wait for a hook, the more is said about it.
STATE_AFTER_S, CAUSE_AFTER_S, HINT_AFTER_S = 0.25, 3.0, 15.0
STILL_LOADING = "the model may still be loading: --duration counts from its first step"
BLOCKED = (
    "if the server has traffic, its main thread is not running Python: "
    f"attach again with --wake, as {hint(Hint.NEEDS_WAKE)} needs"
)
NO_LOOP = "if the server already answers requests, specprof cannot find this version's main loop"


class StatusLines(Sink):
    def __init__(
        self,
        collector: Collector,
        say: Callable[[str], None],
        path: Path | None,
        has_duration: bool,
        is_launch: bool,
    ) -> None:
        self._collector, self._say = collector, say
        self._where = "with no file" if path is None else f"to {path}"
        self._has_duration, self._is_launch = has_duration, is_launch
        self._said: set[str] = set()
        self._was_recording = False
        self._since_s = time.monotonic()  # of the start, and then of the hooking
        self._last_rows_s = -math.inf

    def state(self) -> State:
        """A server that is hooked and takes no step counts as ARMED."""
        state = self._collector.state
        is_idle = time.monotonic() - self._last_rows_s > IDLE_AFTER_S
        return State.ARMED if state is State.RECORDING and is_idle else state

    def title(self) -> str:
        collector, state = self._collector, self.state()
        if state.is_final:
            return collector.cause
        if state in (State.LOADING, State.UNREACHABLE) and collector.cause:
            return f"waiting: {collector.cause}"
        brief = (each.line for each in collector.statuses if each.is_open and each.command.is_brief)
        return state.value if state is State.ARMED else next(filter(None, brief), state.value)

    def take(self, tables: Tables, facts: Facts, state: State) -> None:
        if facts.ended is not None:
            return
        now_s = time.monotonic()
        if tables:
            self._last_rows_s = now_s
        if state is State.RECORDING and not self._was_recording:
            self._was_recording, self._since_s = True, now_s
        for line in self._lines(state, bool(tables), now_s - self._since_s):
            if line and line not in self._said:
                self._said.add(line)
                self._say(line)

    def _lines(self, state: State, has_rows: bool, waited_s: float) -> Iterator[str]:
        collector = self._collector
        if state is State.RECORDING:
            yield self._recording_line()
            yield from (f"note: {notice}" for notice in collector.facts.notices)
            yield from (status.line for status in collector.statuses)
            if self._has_duration and self._is_launch and collector.may_be_loading:
                yield STILL_LOADING
            if self._last_rows_s == -math.inf and waited_s > IDLE_AFTER_S:
                yield State.ARMED.value
        elif state is State.SERVER_GONE and has_rows and not self._was_recording:
            yield self._recording_line()  # it was over between two polls
        elif not state.is_final and waited_s > STATE_AFTER_S:
            yield state.value
            if collector.cause and waited_s > CAUSE_AFTER_S:
                yield f"waiting: {collector.cause}"
            if state is State.ARMED and waited_s > HINT_AFTER_S:
                yield BLOCKED
            if state is State.LOADING and waited_s > HINT_AFTER_S and not self._is_launch:
                yield NO_LOOP

    def _recording_line(self) -> str:
        facts, count = self._collector.facts, self._collector.rank_count
        engine = " ".join(filter(None, (facts.engine, facts.version)))
        ranks = f", {count} rank{'' if count == 1 else 's'}" if count else ""
        return f"recording {engine}{ranks}, {self._where}"
