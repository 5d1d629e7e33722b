"""What is said of all-reduce time that is estimated from the table of `--link`."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.analysis.link.latency import step_tokens
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.report import Report
from specprof.explain.figures import UNDER_HEADING, in_prose, shown
from specprof.explain.names import named_batch
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Known
from specprof.model.reasons import Why


def is_it_the_link(report: Report) -> str:
    """The end of the second line, where a table is all that is known of a step's parts."""
    price, budget = report.ranked.get("interconnect"), report.budget
    if report.link_estimate is None or price is None or report.source.has_single_steps:
        return ""
    doubt = "" if report.facts.ranks else ", if the server has as many ranks as the table"
    if report.verdict.limit == "interconnect":
        return f"That is by the table of --link{doubt}."
    share = in_prose(budget.share_of_step(budget.parts_ms["transfer"]), ".0%")
    gain = shown(price.gain, ".2f", "x", UNDER_HEADING)
    figures = f"all-reduces take {share} of a step, and a good link would gain {gain}{doubt}"
    if price.gain.value >= WORTHWHILE_GAIN:
        return f"The link matters: {figures}."
    if load := report.link_estimate.slowed_load:
        there = f"all-reduces take {in_prose(load.transfer_share, '.0%')} of a step there{doubt}"
        return f"The link matters at {named_batch(load.batch)}: {there}."
    if more := _why_too_low(report):
        return f"The link is not ruled out, as {more}. So far, {figures}."
    return f"It is probably not the link: {figures}."


def notes_on_link(report: Report) -> Iterator[str]:
    """What the estimate rests on, or why there is none."""
    timed, shape = report.seen.timed, report.link_estimate.shape if report.link_estimate else None
    if (unused := timed.why_link_is_unused) and unused.code is not Why.LINK_IS_TOPOLOGY:
        yield f"--link gives no estimate: {explained(unused)}."
    if shape is None or timed.collectives_origin is None:
        return
    basis = (
        f"Transfer is {shape.all_reduces} all-reduces ({counted(shape.layers, 'layer')}, "
        f"{shape.hidden_size:,} wide, {8 * shape.activation_bytes}-bit), timed by "
        f"{explained(timed.collectives_origin)}."
    )
    facts = report.facts
    if facts.device != "cpu" and facts.settings.get("disable_custom_all_reduce") is not True:
        basis += " A custom all-reduce, usual on NVLink or two GPUs, would be faster."
    if more := _why_too_low(report):
        basis += f" The estimate may be too low, as {more}."
    yield basis


def on_plain_decoding(report: Report) -> str:
    link = report.link_estimate
    if link is None or not isinstance(link.speedup_on_good_link, Known):
        return ""
    return (
        f"A plain step spends {in_prose(link.plain_all_reduce_ms, '.2f', ' ms')} in all-reduces "
        f"too, so with a good link under both, speculation gives "
        f"{in_prose(link.speedup_on_good_link)}x."
    )


def _why_too_low(report: Report) -> str:
    facts, steps = report.facts, report.seen.timed.steps
    if facts.traits.has_draft_model:
        return "the draft model's all-reduces are not counted"
    if facts.traits.parallelism.meeting_replicas > 1 or (facts.replicas > 1 and not facts.ranks):
        return "exchanges between replicas are not counted"
    is_unstated = report.acceptance.speculating and not facts.traits.verified_tokens
    if is_unstated and step_tokens(steps).hasnans:
        return "the drafts may be longer than their acceptance shows"
    return ""
