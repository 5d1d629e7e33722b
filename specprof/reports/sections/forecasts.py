"""What tok/s would be if one part were good, or at other draft lengths."""

from __future__ import annotations

from specprof.analysis.predict.lengths.from_today import DraftLength, DraftLengths
from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import UNDER_HEADING
from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Known
from specprof.reports.document import (
    Cell,
    Overflow,
    Section,
    Shown,
    Table,
    TableColumn,
    with_flags,
)

SIDE_BY_SIDE = ("proposer", "interconnect")
COLUMNS = [TableColumn(cause, width=37, gap=2) for cause in SIDE_BY_SIDE]
COLUMNS_IN_BRIEF = [TableColumn(title) for title in ("What if (estimates)", "Gain", "Assuming")]
LEAST_GAIN = 1.01  # a smaller one is left out


def what_ifs(report: Report) -> Section:
    """The two that are always shown. The summary adds the others that would gain anything."""
    if not report.budget.steps and not report.ranked:
        return Section()
    gains = [_gain(report, cause) for cause in SIDE_BY_SIDE]
    assumptions = [assumption(report, cause) for cause in SIDE_BY_SIDE]
    gaining = [c for c, price in report.ranked.items() if price.gain.value >= LEAST_GAIN]
    brief = [
        (cause, _gain(report, cause), assumption(report, cause))
        for cause in dict.fromkeys([*report.ranked, *SIDE_BY_SIDE])
        if cause in (*gaining, *SIDE_BY_SIDE)
    ]
    return Section(
        "What if one part were good? (estimates, with 95% intervals)",
        [Table([gains, assumptions], COLUMNS, Overflow.WRAPS_IN_COLUMNS)],
        Section(blocks=[Table(brief, COLUMNS_IN_BRIEF)]),
    )


def other_what_ifs(report: Report) -> Section:
    """It stands under the title of `what_ifs`."""
    rows = [
        (cause, (_gain(report, cause), f" with {assumption(report, cause)}"))
        for cause, price in report.ranked.items()
        if cause not in SIDE_BY_SIDE and price.gain.value >= LEAST_GAIN
    ]
    return Section(blocks=[Table(rows)])


def other_lengths(report: Report) -> Section:
    lengths = report.draft_lengths
    if isinstance(lengths, Absent):
        return Section()
    rows = [(f"draft length {each.k}", _draft_length(each, lengths)) for each in lengths.rows]
    why = lengths.to_narrow
    doubt = [("to narrow these", with_flags(explained(why)))] if why else []
    title = "Other draft lengths (estimates, with 95% ranges)"
    return Section(title, [Table(rows), Table(doubt, key="doubt")])


def assumption(report: Report, cause: str) -> str:
    words = explain(report).what_if.get(cause)
    return words.assumption if words else ""


def _gain(report: Report, cause: str) -> Shown:
    """Its bound covers the new rate."""
    price, rate = report.what_if[cause], list[Cell]()
    if isinstance(price, Absent):
        return Shown(price)
    if isinstance(price.tokens_per_s, Known):
        rate = [", ", Shown(price.tokens_per_s.bounded(None), ".1f", " tok/s", UNDER_HEADING)]
    return Shown(price.gain, ".2f", "x", UNDER_HEADING, with_interval=True, note=rate)


def _draft_length(length: DraftLength, lengths: DraftLengths) -> Cell:
    is_todays = length is lengths.today
    rate = Shown(length.tokens_per_s, ".1f", " tok/s", UNDER_HEADING, with_interval=not is_todays)
    tokens = Shown(length.tokens_per_step, ".2f", " tokens a step", UNDER_HEADING)
    today = "today's" if length.tokens_per_s.is_estimate else "today's, measured"
    notes = ", ".join([today] * is_todays + ["best"] * (length is lengths.best))
    return [rate, " at ", tokens, f" ({notes})" if notes else ""]
