"""One data-parallel replica does far worse than the best."""

from __future__ import annotations

from specprof.analysis.measure.parallel.uneven import Shortfall
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import UNDER_HEADING, by_estimate, shown
from specprof.explain.finding import Symptom

# Each with the style of its figures.
CLAUSES = {
    Shortfall.FIRST_POSITION: (
        ".0%",
        "replica {0} accepts {1} of its drafts' first tokens, against {3} on replica {2}",
    ),
    Shortfall.TOKENS_PER_STEP: (
        ".2f",
        "replica {0} gets {1} tokens a step, against {3} on replica {2}",
    ),
    Shortfall.STEP_MS: (
        ".1f",
        "replica {0} takes {1} ms a step, against {3} ms on replica {2} at a like batch",
    ),
    Shortfall.RUNNING: (
        ".1f",
        "replica {0} runs {1} requests, while replica {2} runs {3} and has a queue",
    ),
}


def _evidence(report: Report) -> str | None:
    if (uneven := report.ranks.uneven) is None:
        return None
    style, clause = CLAUSES[uneven.shortfall]
    own, best = (shown(f, style, "", UNDER_HEADING) for f in (uneven.figure, uneven.best_figure))
    return by_estimate(clause.format(uneven.replica, own, uneven.best_replica, best), uneven.figure)


UNEVEN_REPLICAS = Symptom(
    name="uneven-replicas",
    place=45,
    evidence=_evidence,
    advice={
        Case(): "Check that replica's drafter, devices and share of the traffic.",
        Case(place=2): (
            "Send the same requests to it and to the best one: if they then do alike, the cause "
            "is how requests are routed."
        ),
    },
    confirm="In `specprof report`, the replicas' figures should come close to each other.",
)
