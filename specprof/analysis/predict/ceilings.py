"""The speed-up over today's plain decoding if one part were perfect."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.predict.pricing import Measurements
from specprof.model.figure import Absent, Figure, Known, predicted
from specprof.model.reasons import Why


@dataclass(frozen=True)
class Ceilings:
    perfect_drafter: Figure  # every step has a whole draft, and all of it is accepted
    free_link: Figure


def find_ceilings(m: Measurements) -> Ceilings:
    baseline = m.baseline if m.acceptance.speculating else Absent(Why.SPECULATION_IS_OFF())
    if isinstance(baseline, Absent):
        return Ceilings(baseline, baseline)
    return Ceilings(_perfect_drafter(m, baseline.break_even), _free_link(m, baseline.speedup))


def _perfect_drafter(m: Measurements, break_even: Known) -> Figure:
    if not (m.acceptance.accept_length.value and m.acceptance.draft_depth):
        return Absent(Why.NEEDS_DRAFT_DEPTH())
    with_drafts = break_even.value * float(m.drafted_step_ms[0][0]) / m.step_ms
    return predicted((m.acceptance.draft_depth + 1) / with_drafts)


def _free_link(m: Measurements, speedup: Known) -> Figure:
    transfer_ms = m.budget.parts_ms["transfer"]
    if isinstance(transfer_ms, Absent):
        return transfer_ms
    if m.budget.has_unknown_collectives:
        return Absent(Why.UNKNOWN_COLLECTIVES())
    if not transfer_ms.value:
        return Absent(Why.NO_COLLECTIVE())
    left_ms = max(m.step_ms - transfer_ms.value, m.step_ms / 1000)
    return predicted(speedup.value * m.step_ms / left_ms).bounded(transfer_ms.bound)
