"""The thread that polls a collector, hands what it gets to the sinks, and detaches at the end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

from specprof.collectors.collector import Collector
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.session.sinks.base import Ending, Sink
from specprof.version import __version__

TICK_S = 0.05
TICKS_A_POLL = 5


class Recorder(threading.Thread):
    """Once the thread has ended, the collector is detached and the sinks are closed."""

    def __init__(
        self,
        collector: Collector,
        sinks: Sequence[Sink],
        should_stop: Callable[[], bool],
        duration_s: float | None = None,
        is_launch: bool = False,
    ) -> None:
        """Sinks are served in their order, and closed in reverse. Each is called once right away.

        With `is_launch` the server is only starting, and the duration waits until it has loaded.
        """
        super().__init__(name="recorder")
        self.error: BaseException | None = None
        self._collector, self._sinks, self._should_stop = collector, sinks, should_stop
        self._duration_s, self._is_launch = duration_s, is_launch
        self._started_at = datetime.now().astimezone().isoformat(timespec="seconds")
        self._hand_on({})

    def run(self) -> None:
        try:
            with ExitStack() as open_sinks:
                for sink in self._sinks:
                    open_sinks.callback(sink.close)
                self._record()
        except BaseException as error:
            self.error = error

    def _record(self) -> None:
        collector = self._collector
        try:
            ending = self._poll_until_end()
        finally:
            last_rows = collector.detach()
        self._hand_on(last_rows, ending.reason)
        if collector.state is State.FAILED:
            cause, _, fixes = collector.cause.partition("\n")
            left = "The process was left running and unhooked."
            raise SpecprofError(f"{cause.removesuffix('.')}. {left}", fixes)
        if ending.error is not None:
            raise ending.error

    def _poll_until_end(self) -> Ending:
        collector, timed_from_s = self._collector, time.monotonic()
        was_recording = has_rows = False
        while True:
            rows = collector.poll()
            asked_for = self._hand_on(rows)
            if collector.has_ended:
                return Ending(collector.cause)
            if asked_for is not None:
                return asked_for
            now_s, is_recording = time.monotonic(), collector.state is State.RECORDING
            is_loading = self._is_launch and (not is_recording or collector.may_be_loading)
            if is_loading or (is_recording and not was_recording and not self._is_launch):
                timed_from_s = now_s
            if self._duration_s is not None and now_s - timed_from_s >= self._duration_s:
                return Ending("the duration passed")
            was_recording, has_rows = was_recording or is_recording, has_rows or bool(rows)
            # Until its first step, a command that was just started may change its processes.
            is_settled = has_rows if self._is_launch else was_recording
            for _ in range(TICKS_A_POLL if is_settled else 1):
                if self._should_stop():
                    return Ending("stopped by the user")
                time.sleep(TICK_S)

    def _hand_on(self, rows: Tables, ended: str | None = None) -> Ending | None:
        collector = self._collector
        facts = replace(
            collector.facts, started_at=self._started_at, specprof_version=__version__, ended=ended
        )
        endings = [sink.take(rows, facts, collector.state) for sink in self._sinks]
        return next(filter(None, endings), None)
