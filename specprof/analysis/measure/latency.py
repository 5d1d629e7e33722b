"""Percentiles of the step's time, and of the gap between one request's deliveries."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.analysis.observe.traced_steps import positions
from specprof.model.figure import Absent, Figure, Known
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class Percentiles:
    """In ms. Each is a time that occurred, so of few samples the highest ones are the longest."""

    p50: Figure
    p90: Figure
    p99: Figure


@dataclass(frozen=True)
class Latency:
    step: Percentiles | Absent  # of the timed decode steps
    inter_token: Percentiles | Absent  # a delivery may hold several tokens


def measure_latency(seen: Observations) -> Latency:
    if not seen.source.has_single_steps:
        return Latency(Absent(Why.NEEDS_SINGLE_STEPS()), Absent(Why.NEEDS_REQUESTS()))
    steps_ns = floats(seen.timed.steps["step_ns"])
    if not len(steps_ns):
        return Latency(seen.lacking("step_ms"), _inter_token(seen))
    return Latency(_percentiles(steps_ns, seen.estimated.get("step_ms")), _inter_token(seen))


def _inter_token(seen: Observations) -> Percentiles | Absent:
    if not seen.counts.seen_steps:
        return seen.lacking("tokens_per_step")
    steps, rows = seen.recording.steps, seen.recording.latest_requests
    if not len(gaps_ns := _gaps_ns(seen.recording, rows)):
        return Absent(Why.NO_SUCCESSIVE_DELIVERIES())
    covered = steps["step"] >= rows["step"].min()
    is_whole = not steps["request_steps"][~covered].any()
    return _percentiles(gaps_ns, None if is_whole else Why.LATEST_STEPS(int(covered.sum())))


def _gaps_ns(recording: Recording, rows: pd.DataFrame) -> Floats:
    """Between the results of the steps that gave a request tokens, whatever ran in between."""
    steps, times = recording.steps.drop_duplicates("step"), recording.step_times
    at = positions(steps, rows)
    delivered = floats(rows["delivered"])
    # Either count of a request's tokens grows by just what it was delivered.
    progress = floats(rows["generated_tokens"])
    progress = np.where(np.isnan(progress), floats(rows["context_tokens"]), progress)
    is_delivery = (at >= 0) & (delivered > 0)
    at, delivered, progress = at[is_delivery], delivered[is_delivery], progress[is_delivery]

    # Each replica numbers its own requests. The rows are in the order of their steps.
    requests = rows["request"].to_numpy()[is_delivery]
    replicas = steps["replica"].to_numpy(np.int64, na_value=0)[at]
    by_request = pd.Series(np.arange(len(at))).groupby([replicas, requests], sort=False)
    previous = by_request.shift(fill_value=-1).to_numpy()
    later = np.flatnonzero(previous >= 0)
    earlier = previous[later]

    # Any other count means a delivery in a lost step, or a new request under an old id.
    unexplained = progress[later] - progress[earlier] - delivered[earlier]
    is_complete = not (recording.facts.lost_steps or recording.damaged)
    follows = (unexplained == 0) | (np.isnan(unexplained) & is_complete)
    # As in every other time, what specprof's own tracing slowed is left out.
    is_profiled = steps["step"].isin(times["step"][floats(times["profiled"]) == 1]).to_numpy()
    profiled_before = np.concatenate([[0], is_profiled.cumsum()])
    follows &= profiled_before[at[later] + 1] == profiled_before[at[earlier]]

    results_ns = floats(steps["result_ns"] - steps["result_ns"].min())
    gaps_ns = results_ns[at[later]] - results_ns[at[earlier]]
    return np.asarray(gaps_ns[follows & (gaps_ns > 0)])


def _percentiles(times_ns: Floats, origin: Reason | None) -> Percentiles:
    found_ns = np.percentile(times_ns, (50, 90, 99), method="higher")
    return Percentiles(*(Known(float(ns) / NS_PER_MS, origin) for ns in found_ns))
