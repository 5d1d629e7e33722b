"""Telling whether a server ended so soon after the attach that specprof may be the cause."""

from __future__ import annotations

import time

from specprof.collectors.collector import Collector, Extension
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.model.tables import Tables

FIRST_MOMENTS_S = 3.0
WHAT_TO_DO = (
    "Unless it was stopped or had finished its work, specprof may be the cause. Look at the "
    "server's own output and at `dmesg`, and do not attach to a server like it until you know why "
    "it ended. `specprof attach --url` and `specprof report` on its log do not touch a server."
)


class EarlyEnd(Extension):
    """The first moments begin again when the probe starts and when it hooks, maybe much later."""

    def __init__(self) -> None:
        self._attached_at = self._changed_at = self._alive_at = time.monotonic()
        self._state: State | None = None
        self.error: SpecprofError | None = None

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        now = time.monotonic()
        if collector.state is not State.SERVER_GONE:
            if collector.state is not self._state:
                self._state, self._changed_at = collector.state, now
            self._alive_at = now
        # An armed probe starts when the server wakes, and an end right then leaves no trace.
        elif self._state is State.ARMED or self._alive_at - self._changed_at < FIRST_MOMENTS_S:
            self.error = SpecprofError(
                f"the server ended about {now - self._attached_at:.1f} s after specprof attached"
                f"{self._circumstance()}: {collector.cause}. {WHAT_TO_DO}"
            )

    def _circumstance(self) -> str:
        if self._state is State.ARMED:
            return ", with the probe still to start"
        if self._changed_at - self._attached_at > FIRST_MOMENTS_S:
            return ", just as the probe went to work"
        return ""
