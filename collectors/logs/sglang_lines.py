"""SGLang's `Decode batch` lines, and the `Prefill batch` lines between them.

Its accept rate is not read: it has meant two things, and the length says the same.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.merging import AT
from specprof.collectors.logs.periodic import Windows, differs, is_steady, last_known, previous
from specprof.collectors.logs.runs import Run
from specprof.collectors.windows import PPM
from specprof.records import GraphMode

NAME = "sglang"
STEPS_A_LINE = 40  # the default of --decode-log-interval
NO_COUNTS = "SGLang's log has no counts; use `specprof attach`"


def windows(lines: pd.DataFrame) -> Windows:
    replica, running, rate, length = (
        lines[name].to_numpy() for name in ("replica", "running", "rate", "length")
    )
    is_prefill = lines["kind"].to_numpy() == Kind.SGLANG_PREFILL
    # Every stage of a pipeline prints the same batch.
    rows = np.flatnonzero(~is_prefill & (running > 0) & ~(lines["stage"].to_numpy() > 0))

    def came_since_last(happened: np.ndarray) -> np.ndarray:
        if not happened.any():
            return happened[rows]
        counts = pd.Series(happened).groupby(np.nan_to_num(replica)).cumsum().to_numpy(float)[rows]
        return np.asarray(counts > np.nan_to_num(previous(counts, replica[rows])))

    holds_prefill = came_since_last(is_prefill)
    was_idle = came_since_last(is_prefill & (running == 0))
    replica, running, rate, length = (each[rows] for each in (replica, running, rate, length))
    speculates = length >= 1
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
        "assumed_request_steps": running * STEPS_A_LINE,
        "accept_length_ppm": np.where(speculates, length * PPM, np.nan),
        "step_ns": np.where(is_timed, step_s * 1e9, np.nan),
        **dict.fromkeys(("drafts", "drafted", "accepted"), np.where(is_plain, 0, np.nan)),
    }
    return Windows(rows, values, differs(kind, last_known(kind)), speculates)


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
    running = run.table()[:, AT["running"]]
    if run.speculates and (running != running[0]).any():
        by_load = "the printed lengths, weighted by the requests running"
        run.estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), by_load)
