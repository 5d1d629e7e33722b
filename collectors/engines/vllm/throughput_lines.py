"""vLLM's line of throughput and load, and the line of speculation that follows it (V1)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from specprof.collectors.logs.bulk import (
    SILENCE_S,
    BulkFormat,
    Column,
    LineColumns,
    Mask,
    RowNumbers,
    WindowColumns,
    differs,
    filled,
    is_steady,
    last_known,
    only_where,
    previous,
)
from specprof.collectors.logs.patterns import SHARES, Line
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.windows import PPM

LOAD = Line(
    r"(?:Engine (?P<replica>\d{1,4}) : )?Avg (?:prompt throughput : (?P<prompt_rate>NUM) "
    r"tokens/s , Avg )?generation throughput :",
    r"generation throughput : (?P<rate>NUM) tok",
    r"Running : (?P<running>INT) req",
    r"(?:Waiting|Pending) : (?P<waiting>INT) req",
    r"KV cache usage : (?P<kv_percent>NUM) %",
    r"Prefix cache hit rate : (?P<hit_percent>NUM) %",
    needs="prompt_rate rate running kv_percent",
    keywords=("generation throughput",),
)
SPECULATION = Line(
    r"SpecDecoding metrics :",
    r"Mean acceptance length : (?P<length>INT\.\d\d)",
    r"Drafted throughput : (?P<drafted_rate>NUM) tok",
    r"Accepted : (?P<accepted>INT) tok",
    r"Drafted : (?P<drafted>INT) tok",
    rf"Per- position acceptance rate : (?P<shares>{SHARES})",
    r"(?P<has_rate>Draft acceptance rate) : (?:NUM|nan) %",
    needs="accepted drafted shares",
    longest=3000,
)
INTERVAL_S = 10.0  # unless the lines come more often
FEWEST_TOKENS, FULL_COVERAGE = 50, 0.9
ROUNDING = 0.0051  # of two decimals
NEEDS_LOAD = "it needs vLLM's `Avg generation throughput` lines too"
NOT_STEADY = (
    "no window had about as many requests running at its start as at its end; keep the load "
    "steady for 30 seconds, or use `specprof attach --url`"
)


class PrintedAcceptance(NamedTuple):
    length: Column
    depth: Column  # NaN where the list of positions is missing or cut
    drafts: Column


def windows(lines: LineColumns) -> WindowColumns:
    firsts, lasts = _pairs(lines)
    load, speculation = lines.at(firsts), lines.at(lasts)  # the same line, where one is missing
    replica, running, at_s = load["replica"], load["running"], load["time_s"]
    speculates = speculation.are(SPECULATION)
    length, depth, drafts = _acceptance(speculation)
    drafted, accepted = speculation["drafted"], speculation["accepted"]
    # The rates of the speculation line cover all the time since the last one, however long.
    since_s = drafted / speculation["drafted_rate"]

    # No line means no draft, but at the end of a log it may have been cut off.
    has_no_draft = ~speculates & (np.arange(len(firsts)) < len(firsts) - 1)
    has_no_draft |= ~speculates.any()
    has_no_draft &= ~_lost_its_line(at_s, replica, since_s, (drafts + accepted) / load["rate"])
    drafts, drafted, accepted = (np.where(has_no_draft, 0, x) for x in (drafts, drafted, accepted))

    gap_s = at_s - previous(at_s, replica)
    interval_s = _interval_s(gap_s, since_s)
    is_exact = (abs(since_s / interval_s - 1) < 0.2) & (speculation["drafted_rate"] >= 10)
    duration_s = np.where(is_exact, since_s, interval_s)
    tokens = np.round(load["rate"] * duration_s)
    request_steps = only_where(tokens - accepted >= drafts / 2, tokens - accepted)
    request_steps = np.where(request_steps < drafts, drafts, request_steps)

    before = previous(running, replica)
    mean_running = (running + before) / 2
    is_timed = is_steady(running, before) & ~(gap_s > 1.5 * interval_s + 1) & (request_steps > 0)
    # A prompt's tokens are counted when its prefill ends, but its cache hits when it starts.
    kv, hits = load["kv_percent"], load["hit_percent"]
    holds_prefill = (load["prompt_rate"] > 0) | differs(hits, previous(hits, replica))
    holds_prefill |= kv < previous(kv, replica)

    is_other = _switches_drafting(only_where(tokens >= FEWEST_TOKENS, drafts / request_steps))
    is_other |= (hits == 0) & (previous(hits, replica) >= 1)
    starts_run = (is_other & (gap_s > SILENCE_S)) | differs(depth, last_known(depth))
    values = {
        "replica": replica,
        "running": np.where(is_timed, mean_running, running),
        "waiting": load["waiting"],
        "kv_permille": kv * 10,
        "holds_prefill": holds_prefill,
        "request_steps": request_steps,
        "drafts": drafts,
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens,
        "accept_length_ppm": only_where(np.isnan(drafts), length * PPM),
        "step_ns": only_where(is_timed, mean_running * duration_s / request_steps * 1e9),
    }
    shares = only_where(depth[:, None] > 0, speculation["shares"])
    return WindowColumns(firsts, values, starts_run, speculates, shares)


def _pairs(lines: LineColumns) -> tuple[RowNumbers, RowNumbers]:
    """The first and the last line of each window."""
    is_load, times_s = lines.are(LOAD).astype(float), lines["time_s"]
    replica = filled(lines["replica"])
    # A logger with two handlers prints each line twice.
    is_repeat = (is_load == previous(is_load)) & (times_s == previous(times_s))
    for values in (replica, lines["rate"], lines["drafted"], lines["accepted"]):
        is_repeat &= ~differs(values, previous(values))
    rows = np.flatnonzero(~is_repeat)
    is_load, times_s, replica = is_load[rows], times_s[rows], replica[rows]
    # Replicas that log for themselves may come between each other's two lines.
    follows_load = (is_load == 0) & (previous(is_load, replica) == 1)
    follows_load &= ~(abs(times_s - previous(times_s, replica)) > 2)
    firsts = rows[~follows_load]
    loads = previous(rows.astype(float), replica)[follows_load]
    lasts = firsts.copy()
    lasts[np.searchsorted(firsts, loads)] = rows[follows_load]
    return firsts, lasts


def _acceptance(lines: LineColumns) -> PrintedAcceptance:
    accepted, drafted, shares = lines["accepted"], lines["drafted"], lines["shares"]
    depth = (shares >= 0).sum(axis=1)
    share_sum = only_where(depth > 0, np.nansum(shares, axis=1))
    slack = ROUNDING + 0.0005 * depth
    # The earliest lines left the bonus token out of the length.
    length = lines["length"] + (abs(share_sum - lines["length"]) <= slack)
    is_whole = (depth > 0) & ~(abs(1 + share_sum - length) > slack)
    # The sum does not show that a list was cut among its zeros.
    fewest_drafts = np.ceil(drafted / depth)
    is_whole &= ~(length > 1 + accepted / fewest_drafts + ROUNDING)
    is_whole &= lines["has_rate"].astype(bool) | (length > 1)

    # The line does not count the drafts. If all were of full length, they are the fewest.
    all_are_full = abs(accepted / fewest_drafts - share_sum) <= 0.00051 * depth
    from_shares = np.fmax(np.round(accepted / share_sum), fewest_drafts)
    from_shares = np.where(all_are_full, fewest_drafts, from_shares)
    drafts = np.where(is_whole, from_shares, np.round(accepted / (length - 1)))
    drafts = only_where(np.isfinite(drafts) & (drafts > 0), drafts)
    return PrintedAcceptance(length, only_where(is_whole, depth), drafts)


def _switches_drafting(coverage: Column) -> Mask:
    """From a draft in every step to a draft in none, or back."""
    extremes = np.select([coverage == 0, coverage > FULL_COVERAGE], [0, 1], np.nan)
    return differs(extremes, last_known(extremes))


def _lost_its_line(at_s: Column, replica: Column, since_s: Column, drafting_s: Column) -> Mask:
    """Whether the next window drafted throughout, and says that a line was printed in this one."""
    next_s, since_s, drafting_s = (
        previous(each[::-1], replica[::-1])[::-1] for each in (at_s, since_s, drafting_s)
    )
    return np.asarray((abs(next_s - at_s - since_s) < 2) & (drafting_s > FULL_COVERAGE * since_s))


def _interval_s(gap_s: Column, since_last_drafts_s: Column) -> float:
    confirmed = since_last_drafts_s[abs(since_last_drafts_s - gap_s) <= 1]
    gaps = gap_s[gap_s >= 0]
    if len(confirmed) > 2 and len(confirmed) * 2 > len(gaps):
        return float(np.median(confirmed))
    usual_s = float(np.quantile(gaps, 0.5, method="lower")) if gaps.any() else INTERVAL_S
    if usual_s < INTERVAL_S - 1:  # the stamps have whole seconds, so only a mean is exact
        return max(float(gaps[gaps <= usual_s + 1].mean()), 0.01)
    return usual_s if len(gaps) > 5 and np.ptp(gaps) <= 1 else INTERVAL_S


def finish(run: LogRun) -> None:
    run.facts.setdefault("draft_depth", len(run.drafts_by_position) or None)
    has_load = not np.isnan(run.column("delivered")).all()
    run.absent["step_ms"] = NOT_STEADY if has_load else NEEDS_LOAD + _pace(run)
    run.absent["tokens_per_step"] = NEEDS_LOAD
    run.absent["accept_length"] = "these lines give neither the drafts nor their length"
    run.estimated["step_ms"] = "the requests running and the throughput in the log"
    from_rates = "the log's throughput, in which a request's first token counts as a step"
    run.estimated["counts.request_steps"] = run.estimated["delivered"] = from_rates
    if run.speculates:
        run.estimated["tokens_per_step"] = from_rates
        run.estimated["coverage"] = "the same, with any padded draft counted as a real one"
        if differs(run.column("drafts") * len(run.drafts_by_position), run.column("drafted")).any():
            run.estimated["counts.drafts"] = "the printed acceptance, as drafts differ in length"


def _pace(run: LogRun) -> str:
    at_ns, drafts = run.column("at_ns"), run.column("drafts")
    paces_ms = np.diff(at_ns) / 1e6 / np.fmax(drafts[1:], 1)
    if not len(paces_ms) or not np.isfinite(drafts + at_ns).all():
        return ""
    return (
        f"; a step took an estimated {np.median(paces_ms):.1f} ms if one request ran throughout, "
        "with a draft in every step"
    )


FORMAT = BulkFormat((LOAD, SPECULATION), windows, finish)
