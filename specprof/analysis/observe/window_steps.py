"""Windows as the timed steps that the budget, the baseline and the what-ifs work on.

Each row is its window's mean step, and a window has rows in proportion to its steps. So means
over the rows are pooled means. The rows are no measured steps, and no view shows them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from specprof.analysis.observe.runs import own_windows
from specprof.analysis.observe.timed import PHASES, Timed, timed_decode_steps
from specprof.analysis.observe.window_counts import tokens_per_step_of, weights_of
from specprof.recording.reader import Recording

MOST_ROWS = 10_000
OUTLIER = 1.5  # times the median at like load: such a window held idle time or an unseen prefill
LEAST_PURE_SHARE = 0.1


def timed_steps(recording: Recording, with_prefill: bool | None = None) -> Timed:
    """`with_prefill` is for a baseline, whose windows must be of the same kind as the run's."""
    if not recording.facts.has_windows:
        return timed_decode_steps(recording)
    windows = own_windows(recording)
    chosen = timed_windows(windows, with_prefill)
    steps = _as_steps(chosen)
    phases_ns = _phases_ns(recording, windows, steps["step_ns"])
    is_merged = bool((chosen["merged"] > 1).any())
    return Timed(
        steps.assign(**{f"{name}_ns": phases_ns.get(name, np.nan) for name in PHASES}),
        recording.collective_sums.iloc[:0],
        frozenset(phases_ns),
        prefill_share=None,
        prefill_share_is_estimate=False,
        pauses_s=[],
        windows=1 if is_merged else len(chosen),  # merging loses the order that intervals need
        phases_are_estimates=bool(phases_ns) and not printed_phases_ns(windows),
        holds_prefill=bool((chosen["holds_prefill"] == 1).any()),
    )


def timed_windows(windows: pd.DataFrame, with_prefill: bool | None = None) -> pd.DataFrame:
    """Those whose step time can be trusted, with their `batch` and `weight` in steps."""
    batch = (windows["request_steps"] / windows["steps"].where(windows["steps"] > 0)).fillna(
        windows["running"].where(windows["running"] > 0)
    )
    rows = windows.assign(batch=batch.clip(lower=1), tokens_per_step=tokens_per_step_of(windows))
    rows["weight"] = weights_of(rows) / rows["batch"]
    rows = rows[(rows["step_ns"] > 0) & (rows["weight"] > 0) & rows["tokens_per_step"].notna()]
    is_pure = rows["holds_prefill"] != 1
    if with_prefill is None:
        with_prefill = bool(rows["weight"][is_pure].sum() < LEAST_PURE_SHARE * rows["weight"].sum())
    rows = rows if with_prefill else rows[is_pure]
    # Requests that are counted one by one, or steps that are counted, hold no idle time.
    is_derived = rows["steps"].isna() & rows["kv_permille"].notna()
    is_derived |= rows["request_steps"].isna()
    context = np.log2((rows["context_tokens"] / rows["batch"]).fillna(1).clip(lower=4096))
    like = [np.round(2 * np.log2(rows["batch"])), np.floor(context), rows["drafts"] == 0]
    usual_ns = _median_by(rows["step_ns"], rows["merged"].fillna(1).clip(lower=1), like)
    return rows[~(is_derived & (rows["step_ns"] > OUTLIER * usual_ns))]


def printed_phases_ns(windows: pd.DataFrame) -> dict[str, float]:
    """The means that an engine printed for the whole run."""
    means = {name: windows[f"{name}_ns"].mean() for name in PHASES}
    return {name: float(ns) for name, ns in means.items() if ns >= 0}


def _median_by(values: pd.Series, weights: pd.Series, keys: list[pd.Series]) -> pd.Series:
    """The lower median, so that of two windows the faster counts."""
    ordered = weights.loc[values.sort_values().index].groupby(keys)
    is_upper = ordered.cumsum() * 2 >= ordered.transform("sum")
    return values.where(is_upper).groupby(keys).transform("min")


def _as_steps(windows: pd.DataFrame) -> pd.DataFrame:
    weights = windows["weight"].to_numpy()
    ends = np.round(np.cumsum(weights) * MOST_ROWS / max(weights.sum(), MOST_ROWS))
    rows = windows.iloc[np.repeat(np.arange(len(windows)), np.diff(ends, prepend=0).astype(int))]
    rows = rows.reset_index(drop=True)
    share = rows["batch"] / weights_of(rows)
    delivered = (rows["delivered"] * share).fillna(rows["batch"] * rows["tokens_per_step"])
    replica = rows["replica"].fillna(0)
    steps: dict[str, Any] = {
        "step": np.arange(len(rows)),
        "kind": "decode",
        "clock": "host",
        "request_steps": rows["batch"],
        "drafts": (rows["drafts"] * share).fillna(rows["batch"]),
        "drafted": rows["drafted"] * share,
        "accepted": rows["batch"] * (rows["tokens_per_step"] - 1),
        "delivered": delivered,
        "tokens": rows["batch"] + rows["drafted"] * share,
        # Replicas work side by side.
        "start_ns": rows["step_ns"].groupby(replica).cumsum() - rows["step_ns"],
        **dict.fromkeys(("collectives_ns", "catch_up_ns", "draft_replays"), np.nan),
    }
    kept = ["batch", "context_tokens", "replica", "waiting", "kv_permille", "graph_mode", "step_ns"]
    return rows[kept].assign(**steps)


def _phases_ns(
    recording: Recording, windows: pd.DataFrame, step_ns: pd.Series
) -> dict[str, pd.Series | float]:
    """Those that were printed, or else the same shares of a step as in a burst."""
    if step_ns.empty:
        return {}
    if printed := printed_phases_ns(windows):
        return dict(printed) if sum(printed.values()) <= step_ns.mean() else {}
    if recording.steps.empty or not recording.facts.burst:
        return {}
    burst = timed_decode_steps(recording)
    total_ns = float(burst.steps["step_ns"].sum())
    return {
        name: step_ns * float(burst.steps[f"{name}_ns"].sum()) / total_ns
        for name in PHASES
        if name in burst.measured
    }
