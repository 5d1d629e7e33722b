"""From a report, the figures that advice has to agree with."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.observe.timed import EAGER_SHARE, lacks_full_graph
from specprof.analysis.predict.what_if import best_draft_length
from specprof.analysis.report import Report
from specprof.explain.advice.case import Situation
from specprof.model.figure import unless_absent

SELDOM_ACCEPTED = 0.2  # of the drafts


def situation_of(report: Report) -> Situation:
    lengths = unless_absent(report.by_draft_length)
    fastest = max(reversed(lengths), key=lambda each: each.tokens_per_s.value) if lengths else None
    shorter_loses = bool(lengths) and fastest is (lengths or [])[-1]
    shorter_length = fastest.k if fastest else _often_accepted(report)
    return Situation(
        best_length=best_draft_length(lengths).k if lengths else None,
        shorter_length=None if shorter_loses else shorter_length,
        shorter_loses=shorter_loses,
        has_full_graphs=_has_full_graphs(report),
        last_paying_batch=_last_paying_batch(report),
        losing_batches=_losing_batches(report),
        wanted_batch=_wanted_batch(report),
    )


def _often_accepted(report: Report) -> int | None:
    """How many positions are, unless all are."""
    shares = unless_absent(report.acceptance.by_position) or []
    often = max(sum(share.value >= SELDOM_ACCEPTED for share in shares), 1)
    return often if often < len(shares) else None


def _has_full_graphs(report: Report) -> bool:
    if "full" not in (report.graph_modes or {}):
        return False
    lacking = lacks_full_graph(report.seen.timed.steps, report.facts)
    return all(is_lacking.mean() <= EAGER_SHARE for is_lacking in lacking.values())


def _losing_batches(report: Report) -> tuple[int, int] | None:
    batches = [round(load.batch.value) for load in report.by_load if load.loses]
    return (batches[0], batches[-1]) if Fault.LOSES_AT_LOAD in report.verdict.faults else None


def _last_paying_batch(report: Report) -> int | None:
    losing = _losing_batches(report)
    paying = [round(load.batch.value) for load in report.by_load if load.pays]
    return paying[-1] if losing and paying[-1] < losing[0] else None


def _wanted_batch(report: Report) -> int | None:
    baseline = unless_absent(report.baseline)
    if baseline is None or (room := baseline.capacity) is None:
        return None
    return round(room.plain_running.value or (room.running + room.waiting).value)
