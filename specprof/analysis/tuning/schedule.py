"""Which lengths to set, where the loads differ in their best one."""

from __future__ import annotations

from specprof.analysis.tuning.table import TunedLoad, Tuning

WORTH_A_SWITCH = 1.03  # a table by batch size has costs of its own


def length_for_all_loads(tuning: Tuning) -> int:
    """The one that falls least short of the best, at the load where it does worst."""
    first, *others = tuning.loads
    everywhere = (k for k in first.lengths if all(k in other.lengths for other in others))
    return min(everywhere, key=lambda k: max(_shortfall(load, k) for load in tuning.loads))


def lengths_by_load(tuning: Tuning) -> list[int]:
    """The best ones, with as few switches as cost nearly nothing."""
    chosen = [load.best.k for load in tuning.loads]
    shared = length_for_all_loads(tuning)
    if len({*chosen}) > 1 and all(_shortfall(e, shared) < WORTH_A_SWITCH for e in tuning.loads):
        return [shared] * len(chosen)
    for at, load in enumerate(tuning.loads[1:], 1):
        # Where plain decoding did not run, nothing speaks for turning the drafts on again.
        before = chosen[at - 1]
        if before not in load.lengths or _shortfall(load, before) < WORTH_A_SWITCH:
            chosen[at] = before
    return chosen


def _shortfall(load: TunedLoad, k: int) -> float:
    return load.best.tokens_per_s.value / load.cells[load.lengths.index(k)].tokens_per_s.value
