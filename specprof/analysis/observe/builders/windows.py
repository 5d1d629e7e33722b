"""Observations from windows: the totals over many steps that a log or an endpoint gives.

Counts are pooled, and never averaged. For the times, each window's mean step is repeated in
proportion to its steps, so that every later mean, median and resampling weighs it rightly.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from specprof.analysis.arrays import floats
from specprof.analysis.observe.builders.steps import timed_decode_steps
from specprof.analysis.observe.estimates import Estimator, with_estimator, with_traced_kernels
from specprof.analysis.observe.observations import (
    COUNTS,
    KINDS,
    OF_COUNTS,
    DraftCounts,
    Observations,
    SourceKind,
    stated,
    without_speculation,
)
from specprof.analysis.observe.timed import NS_PER_MS, PHASES, TimedSteps
from specprof.analysis.observe.window_values import PPM, window_values
from specprof.analysis.resampling import FEWEST_GROUPS
from specprof.model.facts import DEEPEST_DRAFT, Facts
from specprof.model.figure import Absent
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

LOG = SourceKind("log", has_single_steps=False, states_everything=False)
BENCHMARK = replace(LOG, name="benchmark", names_model_as_served=True)
METRICS = replace(LOG, name="metrics", names_model_as_served=True)
URL = replace(METRICS, name="url", can_record_longer=True)
# Each with why it lacks a figure for which it states no reason.
SOURCES = {
    LOG: Why.NOT_IN_LOG(),
    BENCHMARK: Why.NOT_IN_BENCHMARK(),
    METRICS: Why.NOT_IN_METRICS(),
    URL: Why.NOT_IN_ENDPOINTS(),
}

MOST_ROWS = 10_000
LISTED_WINDOWS = 200
OUTLIER = 1.5  # times the median at like load: such a window held idle time or an unseen prefill
LEAST_PURE_SHARE = 0.1
ALIKE = 1.1  # from the smallest draft or batch to the largest
FAIR_WITHIN = 0.1  # of the tokens a step in all windows, for those in the timed ones


def observe_windows(
    recording: Recording, source: SourceKind, estimator: Estimator | None, with_prefill: bool | None
) -> Observations:
    facts, windows = recording.facts, _own_windows(recording)
    counts, chosen = _counts(recording, source, windows), _timed_windows(windows, with_prefill)
    chosen = _with_acceptance_of_all(chosen, windows)
    means_ns = {name: float(windows[f"{name}_ns"].mean()) for name in PHASES}
    printed_ns = {name: ns for name, ns in means_ns.items() if ns >= 0}
    steps = _mean_steps(chosen, shares_steps=counts.speculating and facts.traits.counts_by_request)
    timed = _timed_steps(recording, chosen, steps, printed_ns)
    timed = replace(timed, unfairness=_unfairness(chosen, windows))
    if facts.burst:  # or else any traced steps are another run's
        timed = with_traced_kernels(recording, timed, are_among=False)
    timed = with_estimator(timed, estimator)
    absent = _why_absent(facts, counts, timed)
    running = windows["running"][windows["running"] > 0]
    return Observations(
        recording,
        source,
        counts,
        timed,
        rows=int(windows["merged"].fillna(1).sum()),
        timed_rows=int(chosen["merged"].fillna(1).sum()),
        estimated=_estimated(facts, counts, timed, phases_are_printed=bool(printed_ns)),
        absent=absent,
        otherwise_absent=SOURCES[source],
        whole_sums=Absent(_why_no_sums(timed, absent["collectives"])),
        listing=partial(_listing, windows, chosen, counts.speculating),
        over_time=partial(_over_time, windows),
        to_measure_parts=_why_no_parts(facts),
        printed_ms={name: ns / NS_PER_MS for name, ns in printed_ns.items()},
        running=float(running.mean()) if len(running) else None,
    )


def _own_windows(recording: Recording) -> pd.DataFrame:
    """Those of the run that the facts describe, as floats with NaN for what is absent."""
    windows = recording.windows
    windows = windows[windows["run"].fillna(0) == recording.facts.run]
    own = windows.drop(columns="graph_mode").astype(float)
    values = window_values(lambda name: floats(own[name]))
    return own.assign(**values, graph_mode=windows["graph_mode"])


def _ratio(windows: pd.DataFrame, above: str, below: str) -> pd.Series:
    return windows[above] / windows[below].where(windows[below] > 0)


def _own_rows(table: pd.DataFrame, windows: pd.DataFrame) -> pd.DataFrame:
    return table[table["window"].isin(windows["window"])].astype(float)


# What the source can tell.


def _estimated(
    facts: Facts, counts: DraftCounts, timed: TimedSteps, phases_are_printed: bool
) -> dict[str, Reason]:
    said = stated(facts.estimated)
    estimated = {name.removeprefix("counts."): origin for name, origin in said.items()}
    if "counts" in estimated:
        estimated = dict.fromkeys((*COUNTS, *OF_COUNTS), estimated["counts"]) | estimated
    if "drafts" in estimated:  # which weigh each window's shares
        estimated.setdefault("accepted_by_position", estimated["drafts"])
    if not counts.speculating:  # so a step surely gives one token
        estimated = {name: origin for name, origin in estimated.items() if name not in OF_COUNTS}
    if timed.holds_prefill:
        also = estimated.get("step_ms")
        estimated["step_ms"] = Why.ALSO_HOLDS_PREFILL(also) if also else Why.HOLDS_PREFILL()
    if timed.unfairness != 1:
        estimated["tokens_per_s"] = Why.UNFAIR_WINDOWS(1 / timed.unfairness)
    for name in ("step_ms", "delivered", "tokens_per_step"):
        if name in estimated:
            estimated.setdefault("tokens_per_s", estimated[name])
    if not phases_are_printed:
        shares = (timed.is_profiled and timed.collectives_origin) or Why.SHARES_OF_BURST()
        estimated |= dict.fromkeys(PHASES, shares)
    return {"batch": Why.RUNNING_REQUESTS()} | estimated


def _why_absent(facts: Facts, counts: DraftCounts, timed: TimedSteps) -> dict[str, Reason]:
    said, no_parts = stated(facts.absent), _why_no_parts(facts)
    absent = dict.fromkeys((*PHASES, "collectives"), no_parts) | said
    if "counts" in said:
        absent |= dict.fromkeys(COUNTS, said["counts"])
    absent["rank_wait"] = absent["collectives"]
    absent.setdefault("accepted_by_position", said.get("counts", Why.NEEDS_REQUESTS()))
    absent["speedup"] = (
        Why.NEEDS_BASELINE_RESULT() if facts.asked_load else Why.NEEDS_BASELINE_LOG()
    )
    if "verify" not in timed.measured:
        absent["what_if"] = no_parts
    if not counts.speculating:
        absent |= without_speculation("drafts", "drafted", "accepted", "coverage", "draft")
    return absent


def _why_no_sums(timed: TimedSteps, no_collectives: Reason) -> Reason:
    if timed.is_from_link_table:
        return Why.ONLY_FROM_LINK_TABLE(no_collectives)
    return Why.ONLY_IN_BURST() if timed.collectives_origin else no_collectives


def _why_no_parts(facts: Facts) -> Reason:
    if problem := facts.burst.get("problem"):
        return Why.BURST_FAILED(problem)
    if not facts.traits.can_attach:
        return Why.CANNOT_ATTACH()
    can_profile = facts.traits.can_burst_by_url and not facts.burst
    return Why.PARTS_NEED_PID_OR_BURST() if can_profile else Why.PARTS_NEED_PID()


# Counts.


def _counts(recording: Recording, source: SourceKind, windows: pd.DataFrame) -> DraftCounts:
    facts = recording.facts
    rows = windows[windows["is_total"] == 1] if (windows["is_total"] == 1).any() else windows
    columns = {name: floats(rows[name]) for name in COUNTS}
    # Where drafts may be padded, the source says that it cannot tell.
    columns["real_drafts"] = columns["drafts"] * (np.nan if "coverage" in facts.absent else 1)
    drafters = _own_rows(recording.window_drafters, windows)
    drafters["drafter"] = drafters["drafter"].map(dict(enumerate(facts.drafters)))
    if windows.empty:
        return DraftCounts(columns, drafters, draft_depth=facts.draft_depth)

    printed = rows[rows["accept_length_ppm"].notna()]
    has_drafts = len(printed) or rows[["drafts", "drafted", "accepted"]].sum().sum()
    speculating = bool(facts.method or has_drafts or windows["verify_ns"].notna().any())
    # A line of plain decoding counts zero.
    speculating |= source is LOG and bool(rows["accepted"].isna().all())
    length = None
    if len(printed):
        weights = printed["weight"].fillna(1).clip(lower=1)
        length = float(np.average(printed["accept_length_ppm"], weights=weights)) / PPM
    # Unless the source says otherwise, the engine drafts in every step.
    tokens_per_step = None if "tokens_per_step" in facts.absent else length
    positions = _positions(recording, windows)
    shares = _by_position(positions)
    return DraftCounts(
        columns,
        drafters,
        speculating,
        facts.draft_depth,
        least_depth=_least_depth(rows, shares),
        by_position=shares,
        first_position_by_replica=_first_position_by_replica(positions, windows),
        seen_steps=float(rows["weight"].fillna(rows["drafts"]).sum()),
        printed_accept_length=length,
        printed_tokens_per_step=tokens_per_step if speculating else 1.0,
    )


def _positions(recording: Recording, windows: pd.DataFrame) -> pd.DataFrame:
    rows = _own_rows(recording.window_positions, windows).dropna()
    return rows[(rows["position"] < DEEPEST_DRAFT) & (rows["weight"] > 0)]


def _first_position_by_replica(positions: pd.DataFrame, windows: pd.DataFrame) -> dict[int, float]:
    rows = positions[positions["position"] == 0].merge(windows[["window", "replica"]])
    sums = rows.assign(reached=rows["share_ppm"] * rows["weight"]).groupby("replica").sum()
    shares = (sums["reached"] / sums["weight"] / PPM).clip(upper=1)
    return dict(zip(shares.index.astype(int).tolist(), shares.tolist(), strict=True))


def _by_position(rows: pd.DataFrame) -> list[float] | None:
    if rows.empty:
        return None
    reached = np.bincount(rows["position"].astype(int), rows["share_ppm"] * rows["weight"])
    drafts = rows.drop_duplicates("window")["weight"].sum()
    return [min(float(share), 1.0) for share in reached / drafts / PPM]


def _least_depth(rows: pd.DataFrame, shares: list[float] | None) -> int:
    """A draft is at least as long as what was accepted of it."""
    lengths = [
        rows["accepted"] / rows["drafts"].fillna(rows["request_steps"]).clip(lower=1),
        rows["accept_length_ppm"] / PPM - 1,
    ]
    longest = max(float(each.fillna(0).max()) for each in lengths)
    return min(max(math.ceil(longest - 1e-6), len(shares or ()), 1), DEEPEST_DRAFT)


# Times.


def _timed_windows(windows: pd.DataFrame, with_prefill: bool | None) -> pd.DataFrame:
    """Those whose step time can be trusted, with their number of `decode_steps`."""
    rows = windows.assign(decode_steps=windows["weight"] / windows["batch"])
    rows = rows[(rows[["step_ns", "decode_steps", "tokens_per_step"]] > 0).all(axis=1)]
    steps, is_pure = rows["decode_steps"], rows["holds_prefill"] != 1
    pure, every = _without_outliers(rows[is_pure]), _without_outliers(rows)
    if with_prefill is None:
        with_prefill = bool(steps[is_pure].sum() < LEAST_PURE_SHARE * steps.sum())
        # A lookup drafts most just after a prompt, in the very windows that hold prefill.
        with_prefill |= _unfairness(pure, windows) != 1 and _unfairness(every, windows) == 1
    return every if with_prefill else pure


def _with_acceptance_of_all(timed: pd.DataFrame, windows: pd.DataFrame) -> pd.DataFrame:
    """A few timed windows may have had easy or hard text, so the others' tokens a step count too.

    That holds only at one load, where every step had a draft of one length and so took as long.
    """
    counted = windows[(windows["request_steps"] > 0) & (windows["is_total"] != 1)]
    depths = counted["drafted"] / counted["request_steps"]
    is_alike = not depths.hasnans and 0 < depths.max() < ALIKE * depths.min()
    if not (is_alike and 0 < len(timed) < min(FEWEST_GROUPS, len(counted))):
        return timed
    if counted["replica"].nunique() > 1 or counted["batch"].max() > ALIKE * counted["batch"].min():
        return timed
    factor = _tokens_per_step(counted) / _tokens_per_step(timed)
    return timed.assign(
        **{name: timed[name] * factor for name in ("tokens_per_step", "delivered_a_step")}
    )


def _tokens_per_step(windows: pd.DataFrame) -> float:
    return float(np.average(windows["tokens_per_step"], weights=windows["weight"]))


def _unfairness(timed: pd.DataFrame, windows: pd.DataFrame) -> float:
    """1 where the timed windows can stand for all that were counted."""
    counted = windows[(windows["is_total"] != 1) | windows.index.isin(timed.index)]
    counted = counted[counted["tokens_per_step"].notna() & (counted["weight"] > 0)]
    if timed.empty:
        return 1.0
    own, whole = _tokens_per_step(timed), _tokens_per_step(counted)
    return whole / own if abs(own - whole) > FAIR_WITHIN * whole else 1.0


def _without_outliers(rows: pd.DataFrame) -> pd.DataFrame:
    # Requests that are counted one by one, or steps that are counted, hold no idle time.
    is_derived = rows["steps"].isna() & rows["kv_permille"].notna()
    is_derived |= rows["request_steps"].isna()
    context = np.log2((rows["context_tokens"] / rows["batch"]).fillna(1).clip(lower=4096))
    like = [np.round(2 * np.log2(rows["batch"])), np.floor(context), rows["drafts"] == 0]
    like.append(rows["replica"].fillna(0))  # or a slow one would be taken for idle
    usual_ns = _median_by(rows["step_ns"], rows["merged"].fillna(1).clip(lower=1), like)
    return rows[~(is_derived & (rows["step_ns"] > OUTLIER * usual_ns))]


def _median_by(values: pd.Series, weights: pd.Series, keys: list[pd.Series]) -> pd.Series:
    """The lower median, so that of two windows the faster counts."""
    ordered = weights.loc[values.sort_values().index].groupby(keys)
    is_upper = ordered.cumsum() * 2 >= ordered.transform("sum")
    return values.where(is_upper).groupby(keys).transform("min")


def _timed_steps(
    recording: Recording, windows: pd.DataFrame, steps: pd.DataFrame, printed_ns: dict[str, float]
) -> TimedSteps:
    phases_ns = _phases_ns(recording, printed_ns, steps["step_ns"])
    # Replicas' windows share their stretches of time. Merging loses the order that intervals need.
    stretches = int(max(windows["replica"].value_counts(dropna=False), default=0))
    stretches = 1 if (windows["merged"] > 1).any() else stretches
    return TimedSteps(
        steps.assign(**{f"{name}_ns": phases_ns.get(name, np.nan) for name in PHASES}),
        recording.collective_sums.iloc[:0],
        frozenset(phases_ns),
        prefill_share=Absent(Why.NEEDS_SINGLE_STEPS()),
        independent_stretches=stretches,
        most_blocks=stretches,
        holds_prefill=bool((windows["holds_prefill"] == 1).any()),
    )


def _mean_steps(windows: pd.DataFrame, shares_steps: bool) -> pd.DataFrame:
    """With `shares_steps`, a window's requests may have run beside others that had drafts."""
    weights = windows["decode_steps"].to_numpy()
    ends = np.round(np.cumsum(weights) * MOST_ROWS / max(weights.sum(), MOST_ROWS))
    rows = windows.iloc[np.repeat(np.arange(len(windows)), np.diff(ends, prepend=0).astype(int))]
    rows = rows.reset_index(drop=True)
    share = rows["batch"] / rows["weight"]
    may_hide_drafts = shares_steps & ((rows["batch"] > 1) | (rows["holds_prefill"] == 1))
    replica = rows["replica"].fillna(0)
    steps: dict[str, Any] = {
        "step": np.arange(len(rows)),
        "window": rows["window"],
        "kind": "decode",
        "clock": "host",
        "request_steps": rows["batch"],
        "drafts": (rows["drafts"] * share).fillna(rows["batch"]),
        "drafted": rows["drafted"] * share,
        "accepted": rows["batch"] * (rows["tokens_per_step"] - 1),
        "delivered": rows["delivered_a_step"],
        # A window may count first tokens as delivered.
        "gives_one_token": (rows["tokens_per_step"] == 1) & ~may_hide_drafts,
        "tokens": rows["batch"] + rows["drafted"] * share,
        # Replicas work side by side.
        "start_ns": rows["step_ns"].groupby(replica).cumsum() - rows["step_ns"],
        **dict.fromkeys(("collectives_ns", "catch_up_ns", "draft_replays"), np.nan),
    }
    kept = ["batch", "context_tokens", "replica", "waiting", "kv_permille", "graph_mode", "step_ns"]
    return rows[kept].assign(**steps)


def _phases_ns(
    recording: Recording, printed_ns: dict[str, float], step_ns: pd.Series
) -> dict[str, pd.Series | float]:
    """Those that the engine printed for the whole run, or else the same shares as in a burst."""
    if step_ns.empty:
        return {}
    if printed_ns:
        return dict(printed_ns) if sum(printed_ns.values()) <= step_ns.mean() else {}
    if recording.steps.empty or not recording.facts.burst:
        return {}
    burst = timed_decode_steps(recording, recording.collective_sums)
    total_ns = float(burst.steps["step_ns"].sum())
    return {
        name: step_ns * float(burst.steps[f"{name}_ns"].sum()) / total_ns
        for name in PHASES
        if name in burst.measured
    }


# Row by row.


def _listing(windows: pd.DataFrame, timed: pd.DataFrame, speculating: bool) -> pd.DataFrame:
    latest = windows.tail(LISTED_WINDOWS)
    kinds = np.where(latest.index.isin(timed.index), KINDS.index("timed"), KINDS.index("untimed"))
    counts_steps = not speculating or windows["weight"].notna().any()
    columns = {
        "window": latest["window"].fillna(0),
        "kind": np.where(latest["is_total"] == 1, KINDS.index("total"), kinds),
        "running": latest["running"],
        "waiting": latest["waiting"],
        "accept_length": latest["accept_length"],
        "accept_rate": _ratio(latest, "accepted", "drafted"),
        "tokens_per_step": latest["tokens_per_step"] if counts_steps else np.nan,
        "step_ms": latest["step_ns"] / NS_PER_MS,  # absent where the window may hold idle time
    }
    return pd.DataFrame(columns)


def _over_time(windows: pd.DataFrame) -> pd.DataFrame:
    """A total over the whole run has no place in time."""
    if (windows["is_total"] != 1).any():
        windows = windows[windows["is_total"] != 1]
    return windows.assign(weight=windows["weight"].fillna(windows["drafts"]).fillna(1))
