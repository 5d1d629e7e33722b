"""What tok/s would be if one part were good, or at other settings."""

from __future__ import annotations

from specprof.analysis.predict.forecast import Concurrency, DraftLength
from specprof.analysis.report import Report
from specprof.explain.captions import concurrency_caption
from specprof.explain.explanation import explain
from specprof.explain.figures import UNDER_HEADING
from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Figure, Known
from specprof.reports.document import (
    Cell,
    Overflow,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    joined,
    plain,
)

SIDE_BY_SIDE = ("proposer", "interconnect")
COLUMNS = [TableColumn(cause, width=42, gap=2) for cause in SIDE_BY_SIDE]
COLUMNS_IN_BRIEF = [TableColumn(title) for title in ("What if (estimates)", "Gain", "Assuming")]
LEAST_GAIN_IN_BRIEF = 1.01
# For each term of a step's cost: how many of it are priced, and what they are called.
TERMS = {
    "fixed": (1, "a step"),
    "speculating": (1, "if it has a draft"),
    "request": (1, "a request"),
    "token": (1, "a verified token"),
    "context_token": (1000, "for 1,000 tokens of context"),
    "cliff": (1, "above some number of tokens"),
}


def what_ifs(report: Report) -> Section:
    """The two that are always shown. The summary adds the others that would gain anything."""
    if not report.budget.steps and not report.ranked:
        return Section()
    gains = [_gain(report, cause) for cause in SIDE_BY_SIDE]
    assumptions = [assumption(report, cause) for cause in SIDE_BY_SIDE]
    gaining = [c for c, price in report.ranked.items() if price.gain.value >= LEAST_GAIN_IN_BRIEF]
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
        for cause in report.ranked
        if cause not in SIDE_BY_SIDE
    ]
    return Section(blocks=[Table(rows, overflow=Overflow.RUNS_ON)])


def other_settings(report: Report) -> Section:
    cost = report.step_cost
    if isinstance(cost, Absent) or isinstance(report.by_draft_length, Absent):
        return Section()
    lengths = [(f"draft length {each.k}", _draft_length(each)) for each in report.by_draft_length]
    loads: list[TableRow] = []
    if isinstance(report.concurrency, Concurrency):
        loads.append(("concurrency", concurrency_caption(report.concurrency)))
    if cost.open_question:
        loads.append(("to narrow these", explained(cost.open_question)))
    else:
        terms = (_term(name, *ends_ms) for name, ends_ms in cost.terms_ms.items())
        loads.append(("step cost", ["drafting, and ", joined("; ", terms)]))
    return Section("Other settings (estimates)", [Table(lengths), Table(loads, key="loads")])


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


def _draft_length(length: DraftLength) -> Cell:
    tokens = Shown(length.tokens_per_step, ".2f", " tokens a step", UNDER_HEADING)
    today = "" if length.tokens_per_s.is_estimate else " (today's, measured)"
    return [_range(*length.tokens_per_s_range, ".1f"), " tok/s at ", tokens, today]


def _term(name: str, low_ms: Figure, high_ms: Figure) -> Cell:
    count, label = TERMS[name]
    return [_range(low_ms * count, high_ms * count, ".2f"), f" ms {label}"]


def _range(low: Figure, high: Figure, style: str) -> Cell:
    first, last = (Shown(end, style, notation=UNDER_HEADING) for end in (low, high))
    return first if plain(first) == plain(last) else [first, " to ", last]
