"""SGLang's `Decode batch` lines, and the `Prefill batch` lines between them.

Its accept rate has meant two things, so it serves only to notice another draft length.
"""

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
    is_steady,
    last_known,
    previous,
)
from specprof.collectors.logs.runs import Run
from specprof.collectors.logs.shape import Column
from specprof.collectors.windows import PPM
from specprof.records import GraphMode

NAME = "sglang"
STEPS_A_LINE = 40  # the default of --decode-log-interval
ROUNDING = 0.0051  # of two decimals
NO_COUNTS = "SGLang's log has no counts; use `specprof attach`"


def windows(lines: pd.DataFrame) -> Windows:
    replica, running, rate, length = (
        lines[name].to_numpy() for name in ("replica", "running", "rate", "length")
    )
    is_prefill = lines["kind"].to_numpy() == Kind.SGLANG_PREFILL
    # Every stage of a pipeline prints the same batch.
    has_values = (running > 0) | (np.isnan(running) & (length >= 1))
    rows = np.flatnonzero(~is_prefill & has_values & ~(lines["stage"].to_numpy() > 0))

    def came_since_last(happened: np.ndarray) -> np.ndarray:
        if not happened.any():
            return happened[rows]
        counts = pd.Series(happened).groupby(np.nan_to_num(replica)).cumsum().to_numpy(float)[rows]
        return np.asarray(counts > np.nan_to_num(previous(counts, replica[rows])))

    holds_prefill = came_since_last(is_prefill)
    was_idle = came_since_last(is_prefill & (running == 0))
    replica, running, rate, length = (each[rows] for each in (replica, running, rate, length))
    at_s, accept_rate = (lines[name].to_numpy()[rows] for name in ("time_s", "accept_rate"))
    speculates = (length >= 1) | (accept_rate >= 0)
    is_plain = ~speculates & (rate >= 0)
    before = previous(running, replica)
    before = np.where(np.isnan(before), running, before)
    step_s = (running + before) / 2 * np.where(is_plain, 1, length) / rate
    is_timed = is_steady(running, before) & ~was_idle & (rate > 0)
    kind = np.select([speculates, is_plain], [1, 0], np.nan)
    has_graph, lacks_graph = (lines[n].to_numpy()[rows] == 1 for n in ("has_graph", "lacks_graph"))
    values = {
        "replica": replica,
        "running": np.where(is_timed, (running + before) / 2, running),
        "waiting": lines["waiting"].to_numpy()[rows],
        "kv_permille": lines["kv_share"].to_numpy()[rows] * 1000,
        "context_tokens": lines["context_tokens"].to_numpy()[rows],
        "graph_mode": np.select(
            [has_graph, lacks_graph], [GraphMode.FULL, GraphMode.EAGER], np.nan
        ),
        "holds_prefill": holds_prefill,
        "assumed_request_steps": np.fmax(running, 1) * STEPS_A_LINE,
        "accept_length_ppm": np.where(length >= 1, length * PPM, np.nan),
        "step_ns": np.where(is_timed, step_s * 1e9, np.nan),
        **dict.fromkeys(("drafts", "drafted", "accepted"), np.where(is_plain, 0, np.nan)),
    }
    graphs = values["graph_mode"]
    is_other = differs(graphs, previous(graphs)) & (running == previous(running))
    is_other |= _has_other_depth(length, accept_rate)
    starts_run = differs(kind, last_known(kind)) | (is_other & (at_s - previous(at_s) > SILENCE_S))
    return Windows(rows, values, starts_run, speculates)


def _has_other_depth(length: Column, accept_rate: Column) -> Mask:
    """Whether no draft length fits a line and the one before, with or without the bonus token."""
    is_other = np.ones(len(length), bool)
    for tokens in (length, length - 1):
        least = (tokens - ROUNDING) / (accept_rate + ROUNDING)
        most = (tokens + ROUNDING) / np.maximum(accept_rate - ROUNDING, 0)
        is_other &= np.ceil(np.maximum(least, previous(least))) > np.minimum(most, previous(most))
    return is_other


def finish(run: Run) -> None:
    interval = run.facts.get("settings", {}).get("decode_log_interval")
    if type(interval) is int and interval > 0:
        run.table()[:, AT["assumed_request_steps"]] *= interval / STEPS_A_LINE
    run.absent |= {
        "counts": NO_COUNTS,
        "coverage": NO_COUNTS,
        "step_ms": "no `Decode batch` line has a throughput over steady load, free of idle time; "
        "keep the load steady for a few lines",
    }
    run.estimated["step_ms"] = "the requests running and the throughput in the log"
    running, step_ns = (run.table()[:, AT[name]] for name in ("running", "step_ns"))
    if (step_ns > 0).sum() == 1 and step_ns[0] > 0:
        run.estimated["step_ms"] += "'s first line, which may span idle time"
    if run.speculates and differs(running, running[:1]).any():
        by_load = "the printed lengths, weighted by the requests running"
        run.estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), by_load)
