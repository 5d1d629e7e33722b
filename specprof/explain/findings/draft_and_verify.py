"""Drafting or verifying takes too long, or another draft length would gain."""

from __future__ import annotations

from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import UNDER_HEADING, in_prose, shown
from specprof.explain.finding import (
    PricedCause,
    Symptom,
    WhatIfWords,
    in_compare,
    in_ms,
    of_step,
    share_of_step,
)
from specprof.model.figure import Absent, Known, derived

DRAFTER_COLLECTIVES_SHARE = 0.05  # of the step
SHORTER_DRAFT = {Case(place=2, when=lambda s: not s.only_looks_up): "Shorten the draft {shorter}."}


def _launch_gaps(report: Report, phase: str) -> str:
    idle_ms, remarks = report.budget.idle_ms.get(phase), ""
    if phase in report.possibly_launch_bound:
        remarks += "; it has no full CUDA graph, so may be launch-bound"
    if idle_ms is not None and idle_ms.value >= NOTICEABLE_SHARE * report.measurements.step_ms:
        remarks += f"; its idle time, {in_ms(idle_ms)}, is priced under host"
    return remarks


def _of_drafting(report: Report, price: WhatIf) -> WhatIfWords:
    assumption = f"drafting at {price.basis['good_share'].value:.0%} of the verify time"
    evidence = f"drafting takes {of_step(report.budget.phase_ms['draft'], report)}"
    if isinstance(report.budget.catch_up_ms, Known):
        evidence += f", with {in_ms(report.budget.catch_up_ms)} of catch-up"
    brief = f"it takes {share_of_step(report.budget.phase_ms['draft'], report)}"
    evidence += _launch_gaps(report, "draft")
    return WhatIfWords("the cost of drafting", assumption, brief, evidence)


DRAFT_COST = PricedCause(
    name="draft-cost",
    words=_of_drafting,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Try another kind of lookup, if the engine has one: a lookup's cost grows with the "
            "context and the batch."
        ),
        Case(): "Use a smaller or quantised drafter.",
        **SHORTER_DRAFT,
    },
    confirm=in_compare("draft time should fall, and tok/s should rise"),
)


def _drafter_collectives(report: Report) -> str | None:
    budget, timed = report.budget, report.seen.timed
    all_ms, step_ms = budget.parts_ms["transfer"], budget.step_ms.value
    if not budget.steps or isinstance(all_ms, Absent) or step_ms is None:
        return None
    sums = timed.collective_sums[timed.collective_sums["phase"].isin(["draft", "catch_up"])]
    # Waiting there may be for a rank that verified late.
    transfer_ms = float(sums["transfer_ns"].sum()) / budget.steps / 1e6
    if transfer_ms < DRAFTER_COLLECTIVES_SHARE * step_ms:
        return None
    return (
        f"drafting makes {in_prose(timed.calls_a_step(sums), '.0f')} collectives a step, "
        f"whose transfer takes {in_ms(derived(transfer_ms, all_ms))} of {in_ms(budget.step_ms)}"
    )


DRAFTER_COLLECTIVES = Symptom(
    name="drafter-collectives",
    place=90,
    evidence=_drafter_collectives,
    advice={
        **SHORTER_DRAFT,
        Case(place=3): (
            "Use a drafter with fewer layers: each layer of a split one has its own all-reduces."
        ),
    },
    confirm=in_compare("the draft phase and transfer time should both fall"),
)


def _of_verifying(report: Report, price: WhatIf) -> WhatIfWords:
    assumption = f"verifying at {report.measurements.references.verify_ratio:g} times a plain step"
    verify_ms, plain_ms = report.budget.parts_ms["verify"], price.basis["plain_ms"]
    times = f"takes {in_ms(verify_ms)}, and a plain step {in_ms(plain_ms)}"
    evidence = f"verifying {times}{_launch_gaps(report, 'verify')}"
    return WhatIfWords("the cost of verifying", assumption, f"it {times}", evidence)


VERIFY_COST = PricedCause(
    name="verify-cost",
    words=_of_verifying,
    advice={
        Case(): "Shorten the draft {shorter}, to verify fewer tokens a step.",
        Case(joins=True, when=lambda s: s.is_cuda and s.facts.traits.has_torch): (
            "Run `specprof attach --kernels STEPS`, to see which kernels grow: often experts, "
            "quantised weights or attention."
        ),
        Case(): "Use a more accurate drafter, so that fewer of the verified tokens are wasted.",
        Case(place=2, when=lambda s: s.depth == 1): "The draft is already one token.",
        Case(place=2, when=lambda s: s.situation.shorter_loses): "No shorter draft would gain.",
        Case(place=3, when=lambda s: s.is_cpu): (
            "On a CPU each verified token can cost nearly as much as a plain step."
        ),
    },
    confirm=in_compare("verify time should fall, and tok/s should rise"),
)


def _of_length(report: Report, price: WhatIf) -> WhatIfWords:
    lengths = report.draft_lengths
    assert not isinstance(lengths, Absent)  # or it would have no price
    best, today = lengths.best, lengths.today
    assumption = f"a draft length of {best.k}"
    evidence = (
        f"a draft of {best.k} would give {in_prose(best.tokens_per_step)} tokens in "
        f"{shown(best.step_ms, '.2f', ' ms', UNDER_HEADING)}, and that of {today.k} gives "
        f"{in_prose(today.tokens_per_step)} in {in_ms(today.step_ms)}"
    )
    brief = f"the later of its {today.k} positions cost more than they earn"
    if best is today:
        evidence = f"no other length than {today.k} is sure to be faster"
    return WhatIfWords("the draft length", assumption, brief, evidence)


DRAFT_LENGTH = PricedCause(
    name="draft-length",
    words=_of_length,
    advice={
        Case(): "{Move} the draft length {new_length}.",
        Case(): "Keep the draft length as it is: nothing shows that another would gain.",
    },
    confirm=in_compare("tok/s should rise"),
)
