"""Requests wait because the KV cache is full."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.advice.situation import FULL_CACHE_PERMILLE
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom, in_compare

PRESSED_SHARE = 0.2  # of the decode steps


def _evidence(report: Report) -> str | None:
    steps, plain = report.seen.timed.steps, report.measurements.plain_seen
    if not report.budget.steps:
        return None
    is_pressed = (steps["kv_permille"] >= FULL_CACHE_PERMILLE) & (steps["waiting"] > 0)
    pressed = steps[is_pressed.fillna(False)]
    if len(pressed) < PRESSED_SHARE * len(steps):
        return None
    evidence = by_estimate(
        f"in {len(pressed) / len(steps):.0%} of decode steps the KV cache was "
        f"{pressed['kv_permille'].mean() / 1000:.0%} full, with {pressed['batch'].mean():.1f} "
        f"requests running and {pressed['waiting'].mean():.1f} waiting",
        report.budget.batch,
    )
    if plain is not None and plain.timed.steps["waiting"].notna().any():
        running, waiting = (plain.timed.steps[name].mean() for name in ("batch", "waiting"))
        had = f"the baseline had {running:.1f} running and {waiting:.1f} waiting"
        evidence += f"; {by_estimate(had, plain.known('batch', running))}"
    return evidence


KV_PRESSURE = Symptom(
    name="kv-pressure",
    place=100,
    evidence=_evidence,
    advice={
        Case(when=lambda s: s.is_cpu): "Give the KV cache more memory.",
        Case(): "Give the KV cache more memory, or store it in 8 bits.",
        Case(place=3, when=lambda s: s.has_model): (
            "A smaller drafter leaves more room, since it keeps weights and a KV cache of its own."
        ),
    },
    confirm=in_compare("the batch and tok/s should both rise"),
)
