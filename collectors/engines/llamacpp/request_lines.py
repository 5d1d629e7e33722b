"""llama-server's lines at the end of each request: its time, and its acceptance."""

from __future__ import annotations

import numpy as np

from specprof.collectors.engines.llamacpp import statistics_lines
from specprof.collectors.engines.llamacpp.statistics_lines import STATISTICS, Chains
from specprof.collectors.logs.bulk import (
    BulkFormat,
    Column,
    LineColumns,
    WindowColumns,
    differs,
    filled,
    last_known,
    only_where,
    previous,
)
from specprof.collectors.logs.patterns import Line
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.summaries import ONE_AT_A_TIME
from specprof.collectors.windows import NS_PER_MS

SLOT = Line(  # newer builds repeat it before each of a request's lines
    r"print_timing : id (?P<slot>INT) \| task (?P<task>INT) \|(?! (?:eval|draft|total|graphs|n_))",
    keywords=("print_timing",),
)
TIME = Line(
    r"eval time =",
    r"eval time = (?P<ms>INT[.,]\d\d) ms / (?:(?P<tokens>INT) tokens|INT runs)",
    needs="ms",
    longest=200,
)
ACCEPTANCE = Line(
    r"draft acceptance(?: rate)? =",
    r"\( (?P<accepted>INT) accepted / (?P<drafted>INT) gen",
    r"mean (?:len|acceptance length) = (?P<length>INT\.\d\d)",
    needs="drafted",
    longest=200,
)
NO_DRAFTS = "it needs the `statistics` lines, which newer builds print only with `-lv 4`"


def windows(lines: LineColumns) -> WindowColumns:
    """One for each request."""
    lines["name"] = statistics_lines.own_names(lines)
    is_statistics = statistics_lines.is_whole(lines)
    rows = np.flatnonzero((lines["tokens"] >= 0) | lines.are(ACCEPTANCE) | is_statistics)
    # A request prints its lines in the format's order, and each but the last at most once.
    is_first = ~(lines["line"][rows] > previous(lines["line"][rows]))
    is_first &= ~statistics_lines.goes_on(lines, rows)
    firsts, request = rows[is_first], np.cumsum(is_first) - 1

    def by_request(line: Line, *names: str) -> list[Column]:
        own, values = lines.are(line)[rows], np.full((len(names), len(firsts)), np.nan)
        values[:, request[own]] = [lines[name][rows[own]] for name in names]
        return list(values)

    tokens, ms = by_request(TIME, "tokens", "ms")
    line, accepted, drafted, length = by_request(
        ACCEPTANCE, "line", "accepted", "drafted", "length"
    )
    has_acceptance = ~np.isnan(line)
    slot, starts = filled(lines["slot"])[firsts], lines["starts"][firsts]
    task = previous(lines["task"])[firsts]
    starts_run = differs(starts, previous(starts)) | ((task == 0) & (previous(task, slot) >= 0))
    own = is_statistics[rows]
    chains = Chains(lines.at(rows[own]), request[own], slot, drafted, starts_run)

    # No line means no draft, but at the end of a log it may have been cut off.
    speculates = has_acceptance | (chains.length > 0)
    has_no_draft = ~has_acceptance & (tokens >= 0)
    has_no_draft[-1:] &= (speculates | starts_run | (previous(speculates.astype(float)) != 1))[-1:]
    accepted, drafted = (np.where(has_no_draft, 0, each) for each in (accepted, drafted))
    # A server that prints statistics does so for every request.
    prints = np.select([chains.length > 0, has_no_draft], [1, 0], np.nan)
    starts_run |= chains.starts_run | differs(prints, last_known(prints))

    # A request's first token comes from its prompt, and its time is not in `ms`.
    steps = only_where(tokens - 1 > accepted, tokens - 1 - accepted)
    values = {
        "running": np.where(tokens >= 0, 1, np.nan),
        "request_steps": steps,
        "drafts": np.where(drafted == 0, 0, _drafts(accepted, drafted, length, steps)),
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens - 1,
        "step_ns": only_where(ms > 0, ms * NS_PER_MS / steps),
    }
    return WindowColumns(firsts, values, starts_run, speculates, keep=chains.keep)


def _drafts(accepted: Column, drafted: Column, length: Column, steps: Column) -> Column:
    """The line does not count them, and its length has two decimals."""
    most = np.fmin(steps, drafted)
    fits_most = (abs(1 + accepted / most - length) <= 0.0051) | (length == 1)
    return np.where(fits_most, most, np.round(accepted / (length - 1)))


def finish(run: LogRun) -> None:
    run.keep_only(run.column("accepted") >= 0)
    run.estimated["step_ms"] = ONE_AT_A_TIME
    run.absent |= dict.fromkeys(("accept_length", "draft"), NO_DRAFTS)
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), "it needs an `eval time` line")
    if run.state and run.state.by_slot:
        statistics_lines.add_totals(run, run.state)
    elif run.speculates:
        run.estimated |= dict.fromkeys(("counts.drafts", "coverage"), "the printed `mean len`")


FORMAT = BulkFormat((SLOT, TIME, ACCEPTANCE, STATISTICS), windows, finish)
