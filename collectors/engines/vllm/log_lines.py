"""vLLM's line of throughput and load, and the line of speculation that follows it (V1)."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.merging import AT
from specprof.collectors.logs.periodic import (
    SILENCE_S,
    Mask,
    Windows,
    differs,
    filled,
    is_steady,
    last_known,
    previous,
)
from specprof.collectors.logs.runs import Run
from specprof.collectors.logs.shape import Column, shares_of
from specprof.collectors.windows import PPM

NAME = "vllm"
INTERVAL_S = 10.0  # unless the lines come more often
FEWEST_TOKENS, FULL_COVERAGE = 50, 0.9
NEEDS_LOAD = "it needs vLLM's `Avg generation throughput` lines too"
NOT_STEADY = (
    "no window had about as many requests running at its start as at its end; keep the load "
    "steady for 30 seconds, or use `specprof attach --url`"
)


def windows(lines: pd.DataFrame) -> Windows:
    firsts, lasts = _pairs(lines)

    def of(rows: np.ndarray, *names: str) -> list[Column]:
        return [lines[name].to_numpy()[rows] for name in names]

    replica, running, rate, at_s = of(firsts, "replica", "running", "rate", "time_s")
    prompt_rate, kv, hits = of(firsts, "prompt_rate", "kv_percent", "hit_percent")
    accepted, drafted, drafted_rate = of(lasts, "accepted", "drafted", "drafted_rate")
    length, depth, share_sum = of(lasts, "length", "depth", "shares")
    speculates = of(lasts, "kind")[0] == Kind.VLLM_DRAFTS

    # The earliest lines left the bonus token out of the length.
    slack = 0.0051 + 0.0005 * depth
    length = length + (abs(share_sum - length) <= slack)
    has_shares = ~(abs(1 + share_sum - length) > slack) & (depth > 0)
    # The sum does not show that a list was cut among its zeros.
    least_length = 1 + accepted / np.ceil(drafted / depth)
    has_shares &= ~(length > least_length + 0.0051)
    has_shares &= (of(lasts, "has_rate")[0] == 1) | (length > 1)
    depth, share_sum = (np.where(has_shares, each, np.nan) for each in (depth, share_sum))
    drafts = _drafts(accepted, drafted, length, depth, share_sum)
    # No line means no draft, but at the end of a log it may have been cut off.
    has_no_draft = ~speculates & (np.arange(len(firsts)) < len(firsts) - 1)
    has_no_draft |= ~speculates.any()
    has_no_draft &= ~_lost_its_line(
        at_s, replica, drafted / drafted_rate, (drafts + accepted) / rate
    )
    drafts, drafted, accepted = (np.where(has_no_draft, 0, x) for x in (drafts, drafted, accepted))

    gap_s = at_s - previous(at_s, replica)
    interval_s = _interval_s(gap_s, drafted / drafted_rate)
    # The rates of the speculation line cover all the time since the last one, however long.
    is_exact = (abs(drafted / drafted_rate / interval_s - 1) < 0.2) & (drafted_rate >= 10)
    duration_s = np.where(is_exact, drafted / drafted_rate, interval_s)
    tokens = np.round(rate * duration_s)
    request_steps = np.where(tokens - accepted >= drafts / 2, tokens - accepted, np.nan)
    request_steps = np.where(request_steps < drafts, drafts, request_steps)

    before = previous(running, replica)
    is_timed = is_steady(running, before) & ~(gap_s > 1.5 * interval_s + 1) & (request_steps > 0)
    # A prompt's tokens are counted when its prefill ends, but its cache hits when it starts.
    holds_prefill = (prompt_rate > 0) | differs(hits, previous(hits, replica))
    holds_prefill |= kv < previous(kv, replica)

    coverage = np.where(tokens >= FEWEST_TOKENS, drafts / request_steps, np.nan)
    extremes = np.select([coverage == 0, coverage > FULL_COVERAGE], [0, 1], np.nan)
    is_other = differs(extremes, last_known(np.where(np.isnan(coverage), np.nan, extremes)))
    is_other |= (hits == 0) & (previous(hits, replica) >= 1)
    starts_run = (is_other & (gap_s > SILENCE_S)) | differs(depth, last_known(depth))

    shares = shares_of(lines)[lasts]
    values = {
        "replica": replica,
        "running": np.where(is_timed, (running + before) / 2, running),
        "waiting": of(firsts, "waiting")[0],
        "kv_permille": kv * 10,
        "holds_prefill": holds_prefill,
        "request_steps": request_steps,
        "drafts": drafts,
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens,
        "accept_length_ppm": np.where(np.isnan(drafts), length * PPM, np.nan),
        "step_ns": np.where(
            is_timed, (running + before) * duration_s / request_steps * 5e8, np.nan
        ),
    }
    return Windows(
        firsts, values, starts_run, speculates, np.where(has_shares[:, None], shares, np.nan)
    )


def _pairs(lines: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last line of each window."""
    kinds, times_s = lines["kind"].to_numpy(), lines["time_s"].to_numpy()
    replica = filled(lines["replica"].to_numpy())
    # A logger with two handlers prints each line twice.
    is_repeat = (kinds == previous(kinds)) & (times_s == previous(times_s))
    for values in (replica, *(lines[name].to_numpy() for name in ("rate", "drafted", "accepted"))):
        is_repeat &= ~differs(values, previous(values))
    rows = np.flatnonzero(~is_repeat)
    kinds, times_s, replica = kinds[rows], times_s[rows], replica[rows]
    # Replicas that log for themselves may come between each other's two lines.
    follows_load = (kinds == Kind.VLLM_DRAFTS) & (previous(kinds, replica) == Kind.VLLM_LOAD)
    follows_load &= ~(abs(times_s - previous(times_s, replica)) > 2)
    firsts = rows[~follows_load]
    loads = previous(rows.astype(float), replica)[follows_load]
    lasts = firsts.copy()
    lasts[np.searchsorted(firsts, loads)] = rows[follows_load]
    return firsts, lasts


def _drafts(
    accepted: Column, drafted: Column, length: Column, depth: Column, share_sum: Column
) -> Column:
    """The line does not count them. If all were of full length, they follow from its counts."""
    full = np.ceil(drafted / depth)
    all_fit = abs(accepted / full - share_sum) <= 0.00051 * depth
    from_shares = np.fmax(np.round(accepted / share_sum), full)
    from_length = np.round(accepted / (length - 1))
    drafts = np.where(all_fit, full, np.where(depth > 0, from_shares, from_length))
    return np.where(np.isfinite(drafts) & (drafts > 0), drafts, np.nan)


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


def finish(run: Run) -> None:
    table = run.table()
    run.facts.setdefault("draft_depth", len(run.drafts_by_position) or None)
    has_load = not np.isnan(table[:, AT["delivered"]]).all()
    run.absent["step_ms"] = NOT_STEADY if has_load else NEEDS_LOAD + _pace(table)
    run.absent["tokens_per_step"] = NEEDS_LOAD
    run.absent["accept_length"] = "these lines give neither the drafts nor their length"
    run.estimated["step_ms"] = "the requests running and the throughput in the log"
    from_rates = "the log's throughput, in which a request's first token counts as a step"
    run.estimated["counts.request_steps"] = run.estimated["delivered"] = from_rates
    if run.speculates:
        run.estimated["tokens_per_step"] = from_rates
        run.estimated["coverage"] = "the same, with any padded draft counted as a real one"
        drafts, drafted = (table[:, AT[name]] for name in ("drafts", "drafted"))
        if differs(drafts * len(run.drafts_by_position), drafted).any():
            run.estimated["counts.drafts"] = "the printed acceptance, as drafts differ in length"


def _pace(table: Column) -> str:
    paces_ms = np.diff(table[:, AT["at_ns"]]) / 1e6 / np.fmax(table[1:, AT["drafts"]], 1)
    if not len(paces_ms) or not np.isfinite(table[:, AT["drafts"]] + table[:, AT["at_ns"]]).all():
        return ""
    return (
        f"; a step took an estimated {np.median(paces_ms):.1f} ms if one request ran throughout, "
        "with a draft in every step"
    )
