"""The verdict with all its findings, from the measurements and their prices."""

from __future__ import annotations

from collections.abc import Mapping

from specprof.analysis.diagnose.draft_signs import draft_signs
from specprof.analysis.diagnose.step_signs import step_signs, too_little_data
from specprof.analysis.diagnose.verdict import Context, Verdict, decide
from specprof.analysis.measure.breakdown import Breakdown
from specprof.analysis.measure.ranks import Ranks
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.ceilings import Ceilings
from specprof.analysis.predict.pricing import Measurements, WhatIf, is_worthwhile
from specprof.analysis.predict.what_if import best_draft_length
from specprof.explain.names import named_late_ranks
from specprof.model.figure import Absent, unless_absent


def diagnose(
    m: Measurements,
    what_if: Mapping[str, WhatIf | Absent],
    ceilings: Ceilings,
    breakdown: Breakdown | Absent,
    ranks: Ranks,
) -> Verdict:
    facts, acceptance, buckets = m.seen.facts, m.acceptance, unless_absent(breakdown)
    signs = dict(draft_signs(m.seen, acceptance, buckets, is_worthwhile(what_if["proposer"])))
    if m.budget.steps:
        plain = m.plain.timed if isinstance(m.plain, Observations) else None
        signs.update(step_signs(m.timed, m.budget, plain, facts))
    if acceptance.is_measured:
        signs.update(too_little_data(m.seen, m.budget, buckets, bool(acceptance.drafts.value)))
    signs = {cause: text for cause, text in signs.items() if cause not in facts.server_warnings}
    lengths = unless_absent(m.draft_lengths)
    best_length = best_draft_length(lengths).k if lengths else None
    waited_for = " and ".join(map(named_late_ranks, ranks.waited_for))
    return decide(m, what_if, Context(facts, signs, ceilings, best_length, waited_for))
