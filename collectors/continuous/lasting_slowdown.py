"""Whether steps have stayed slower than they were at first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from statistics import median, quantiles

from specprof.collectors.probe.tap.sums import WINDOW_STEPS

TOLERATED = 1.05
FEWEST_STEPS_BEFORE, MOST_STEPS_KEPT = 3, 64  # of one load
EARLY_STEPS = 1000  # in which contexts are still about as long as before
FEWEST_STEPS_A_SPELL, SHORTEST_SPELL_S, SLOW_SPELLS = 30, 3.0, 2

Times = defaultdict[Hashable, list[int]]


class LastingSlowdown:
    """Steps may also slow down because their kernels do, with longer contexts or a failing link.

    That is no fault of tracing, so what the kernels have gained since the early windows is taken
    off. A load that those windows did not see is compared with the first spell that traced it.
    """

    def __init__(self) -> None:
        self._before_ns: Times = defaultdict(list)
        self._first_busy_ns: Times = defaultdict(list)
        self._spell_ns: Times = defaultdict(list)
        self._spell_busy_ns: Times = defaultdict(list)
        self._spell_began_s: float | None = None
        self._slow_spells = self._steps_after = 0

    def add_before(self, load: Hashable, step_ns: int) -> None:
        _keep(self._before_ns[load], step_ns)

    def add_after(self, load: Hashable, step_ns: int) -> None:
        """A step that tracing did not slow."""
        self._steps_after += 1
        _keep(self._spell_ns[load], step_ns)

    def add_busy(self, load: Hashable, busy_ns: int) -> None:
        """For how long kernels ran in a traced step, on the rank where that was least."""
        _keep(self._spell_busy_ns[load], busy_ns)
        is_early = self._steps_after < EARLY_STEPS and self._has_steps_before(load)
        if is_early and len(self._first_busy_ns[load]) < WINDOW_STEPS:
            self._first_busy_ns[load].append(busy_ns)

    def found(self, now_s: float) -> float | None:
        """The steps' time over that before, once it has been too high for long enough."""
        if self._spell_began_s is None or not self._spell_ns:
            self._spell_began_s = now_s
        is_long = now_s - self._spell_began_s >= SHORTEST_SPELL_S
        has_steps = sum(map(len, self._spell_ns.values())) >= FEWEST_STEPS_A_SPELL
        if not (is_long and has_steps and self._spell_busy_ns):
            return None
        ratios = self._ratios()
        for load, busy_ns in self._spell_busy_ns.items():
            times_ns = self._spell_ns.get(load, [])
            if load not in self._first_busy_ns and len(times_ns) >= FEWEST_STEPS_BEFORE:
                self._before_ns[load], self._first_busy_ns[load] = times_ns, busy_ns
        self._spell_ns.clear()
        self._spell_busy_ns.clear()
        self._spell_began_s = now_s
        if len(ratios) < FEWEST_STEPS_A_SPELL:
            return None
        self._slow_spells = self._slow_spells + 1 if quantiles(ratios)[0] > TOLERATED else 0
        return median(ratios) if self._slow_spells >= SLOW_SPELLS else None

    def _has_steps_before(self, load: Hashable) -> bool:
        return len(self._before_ns.get(load, ())) >= FEWEST_STEPS_BEFORE

    def _ratios(self) -> list[float]:
        """Of this spell's steps to what was expected of them."""
        more_work_ns = {
            load: max(median(busy_ns) - median(self._first_busy_ns[load]), 0)
            for load, busy_ns in self._spell_busy_ns.items()
            if load in self._first_busy_ns
        }
        ratios = []
        for load, times_ns in self._spell_ns.items():
            has_work = self._steps_after < EARLY_STEPS or load in self._first_busy_ns
            if more_work_ns and has_work and self._has_steps_before(load):
                # A load that was not traced in this spell is taken to have grown as the others did.
                more_ns = more_work_ns.get(load, max(more_work_ns.values()))
                expected_ns = median(self._before_ns[load]) + more_ns
                ratios += [step_ns / expected_ns for step_ns in times_ns]
        return ratios


def _keep(times_ns: list[int], time_ns: int) -> None:
    times_ns.append(time_ns)
    del times_ns[:-MOST_STEPS_KEPT]
