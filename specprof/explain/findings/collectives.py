"""The time in collectives: transfer over the link, and waiting for a late rank."""

from __future__ import annotations

from specprof.analysis.observe.timed import has_any
from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.advice.choosing import without_fusion
from specprof.explain.figures import AFTER_THE, in_prose, shown
from specprof.explain.finding import (
    PricedCause,
    WhatIfWords,
    in_compare,
    in_ms,
    of_step,
    share_of_step,
)
from specprof.explain.names import named_late_ranks
from specprof.explain.reasons import explained


def _of_transfer(report: Report, price: WhatIf) -> WhatIfWords:
    good, sums = report.measurements.references, report.seen.timed.collective_sums
    transfer = of_step(report.budget.parts_ms["transfer"], report)
    calls = report.seen.timed.calls_a_step(sums)
    evidence = f"transfer takes {transfer}, in {in_prose(calls, '.0f')} collectives"
    if report.link_estimate and calls.estimated_from:
        evidence += f", by {explained(calls.estimated_from)}"
    elif has_any(sums, "bytes_derived"):
        evidence += " whose sizes are derived from the tokens in a step"
    elif sums["bytes"].hasnans:
        evidence += " whose sizes are not all measured"
    if (fused := price.basis.get("allowed_ms")) is not None:
        evidence += f"; the gain allows {in_ms(fused)} for the work that is fused into them"
    assumption = f"a link of {good.link_latency_us:g} µs and {good.link_gb_per_s:g} GB/s"
    share = share_of_step(report.budget.parts_ms["transfer"], report)
    brief = f"moving data between ranks takes {share}"
    figure, remedy = _upper_bound(report)
    confirm = in_compare("the step time should fall") if report.link_estimate else ""
    return WhatIfWords(
        "the interconnect",
        assumption,
        brief,
        evidence,
        bounded_figure=figure,
        remedy=remedy,
        confirm=confirm,
    )


def _upper_bound(report: Report) -> tuple[str, str]:
    if report.budget.waits_for_replicas:
        return "transfer time", (
            "It includes waiting for other replicas. To tell the two apart, give `specprof report` "
            "the engine's own profiler trace of every GPU, or time the link alone with "
            "`specprof linkbench`."
        )
    if report.budget.ranks_are_missing:
        return "transfer time", "Record every rank, to tell transfer from waiting."
    if report.budget.has_fused_kernels:
        return "transfer time", f"Its kernels do other work too. {without_fusion(report.facts)}"
    return "the gain from a faster link", "It takes message sizes, or the tokens in a step."


INTERCONNECT = PricedCause(
    name="interconnect",
    words=_of_transfer,
    advice={
        Case(place=2): (
            "If the model fits, lower the tensor-parallel ranks {fewer_ranks}, and run twice the "
            "replicas."
        ),
        Case(
            place=2,
            when=lambda s: s.tp == 1 and not s.is_pipelined,  # no setting says how it is split
            values=lambda s: {"fewer_ranks": s.halved(s.facts.ranks)},
        ): "If the model fits, lower the rank count {fewer_ranks}, and run twice the replicas.",
        Case(place=3, when=lambda s: s.situation.has_link_table and not s.is_cpu): (
            "Try NCCL's other protocols and peer-to-peer levels with `specprof linkbench`, and "
            "give the server the fastest."
        ),
        Case(place=3): (
            "Run `specprof linkbench`, to see whether the link itself is slow at this message size."
        ),
    },
    confirm=in_compare("transfer time should fall"),
)


def _of_waiting(report: Report, price: WhatIf) -> WhatIfWords:
    wait = f"ranks wait for each other for {of_step(report.budget.parts_ms['rank_wait'], report)}"
    launch_ms, remarks = price.basis["launch_wait_ms"], ""
    if launch_ms.value >= NOTICEABLE_SHARE * report.measurements.step_ms:
        remarks += f"; {in_ms(launch_ms)} of that is for launch gaps, and priced under host"
    if (added_ms := price.basis.get("allowed_ms")) is not None:
        added = shown(added_ms, ".2f", " ms", AFTER_THE)
        remarks += f"; the gain allows for the {added} that tracing added to a step"
    late = named_late_ranks(*report.ranks.waited_for)
    brief = f"it takes {share_of_step(report.budget.parts_ms['rank_wait'], report)}"
    if late:
        longest_ms = max(
            (each.wait_ms for each in report.ranks.waited_for), key=lambda ms: ms.value
        )
        brief = f"the others wait {of_step(longest_ms, report)} for {late}"
    return WhatIfWords(
        title="waiting between ranks",
        assumption="every rank as fast as the rest"
        if late
        else "ranks that never wait for each other",
        brief=brief,
        evidence=wait + remarks,
        fuller_evidence=f"{wait}, most for {late}{remarks}" if late else "",
        bounded_figure="rank wait",
        remedy="Tracing may itself skew the ranks; `specprof export` shows if one is always last.",
    )


RANK_SKEW = PricedCause(
    name="rank-skew",
    words=_of_waiting,
    advice={
        Case(): (
            "See what else uses GPU {late_gpu} or the cores of {late_ranks}, which the others wait "
            "for."
        ),
        Case(when=lambda s: s.is_cpu): (
            "See what else uses the cores of {late_ranks}, which the others wait for."
        ),
        Case(): (
            "See what else uses the device or cores of {late_ranks}, which the others wait for."
        ),
        Case(): "See what else uses the device or cores of the rank that the others wait for.",
        Case(place=3): "`specprof export` shows it step by step; a faster link would not help.",
    },
    confirm=in_compare("rank wait should fall"),
)
