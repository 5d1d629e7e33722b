"""The speed-up over today's plain decoding if one part were perfect. Both are estimates."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.predict.pricing import Measurements


@dataclass(frozen=True)
class Ceilings:
    perfect_drafter: float | None = None  # every step has a whole draft, and all of it is accepted
    free_link: float | None = None


def find_ceilings(m: Measurements) -> Ceilings:
    if m.baseline is None or not m.acceptance.speculating:
        return Ceilings()
    step_ms, transfer_ms = m.budget.step_ms, m.budget.parts_ms["transfer"]
    perfect_drafter = free_link = None
    if m.acceptance.accept_length and m.acceptance.draft_depth:
        break_even = m.baseline.break_even * float(m.drafted_step_ms[0][0]) / step_ms
        perfect_drafter = (m.acceptance.draft_depth + 1) / break_even
    if transfer_ms and not m.budget.has_unknown_collectives:
        free_link = m.baseline.speedup * step_ms / max(step_ms - transfer_ms, step_ms / 1000)
    return Ceilings(perfect_drafter, free_link)
