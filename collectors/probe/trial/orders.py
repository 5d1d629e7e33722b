"""Taking specprof's order for a trial from the ring, and telling it how the trial goes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from struct import Struct
from time import monotonic_ns
from typing import Any, Protocol

from specprof.collectors.probe.declare import Hook
from specprof.collectors.probe.ring import FACTS, TRIAL_LABEL, TRIAL_ROUNDS, Ring
from specprof.collectors.probe.trial.plan import Label, Plan
from specprof.records import TRIAL_FIELDS

LONGEST_IDLE_S = 60.0
pack_label = Struct(f"{len(TRIAL_FIELDS)}n").pack


class DraftLengthControl(Protocol):
    """An engine's own setting for the draft length. Its adapter offers this."""

    def refusal(self) -> str:
        """Why changing the setting is not known to be safe in this server. Empty if it is."""

    def longest(self) -> int: ...

    def settings(self) -> dict[str, Any]:
        """Those that the advice about a trial needs."""

    def hooks(self, plan: Plan, send_label: Callable[[Label], None]) -> Iterable[Hook]:
        """They must leave the setting as the server's own whenever they are not running.

        A step's label goes out just before its counts.
        """


class TrialOrders:
    """One trial in an attach. Its hooks go in with the order, so no other step pays for them."""

    def __init__(self, ring: Ring, send: Callable[[int, bytes], None]) -> None:
        self.control: DraftLengthControl | None = None
        self.install: Callable[[Iterable[Hook]], None] | None = None
        self._ring, self._send = ring, send
        self._plan: Plan | None = None
        self._is_over = False

    def tend(self) -> None:
        """On the probe's thread."""
        rounds, plan = self._ring.words[TRIAL_ROUNDS], self._plan
        if self._is_over:
            return
        if plan is None:
            if rounds:
                self._start(rounds)
        elif plan.is_complete:
            self._end(ended="")
        elif not rounds:
            self._end(ended="specprof called it off")
        elif plan.idle_s > LONGEST_IDLE_S:
            self._end(ended=f"the server was idle for {LONGEST_IDLE_S:.0f} s")

    def abandon(self) -> None:
        """From the next step on, the length is the server's own, even while the hooks stay."""
        self._is_over = True
        if self._plan is not None:
            self._plan.stop()
        self.control = self.install = None

    def _start(self, rounds: int) -> None:
        control, install = self.control, self.install
        if control is None or install is None:
            self._end(problem="specprof cannot change this engine's draft length while it runs")
        elif refusal := control.refusal():
            self._end(problem=refusal)
        else:
            self._plan = plan = Plan(control.longest(), rounds, seed=monotonic_ns())
            self._report(lengths=plan.lengths, settings=control.settings())
            install(control.hooks(plan, lambda label: self._send(TRIAL_LABEL, pack_label(*label))))

    def _end(self, **outcome: str) -> None:
        self.abandon()
        self._report(**outcome)

    def _report(self, **news: Any) -> None:
        self._send(FACTS, json.dumps({"trial": news}).encode())
