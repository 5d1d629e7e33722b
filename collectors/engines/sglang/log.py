"""The lines that SGLang prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.engines.sglang.arguments import describe
from specprof.collectors.logs.bulk import (
    FROM_LOAD,
    ROUNDING,
    SILENCE_S,
    LineColumns,
    LineValues,
    Mask,
    WindowColumns,
    changes,
    differs,
    is_steady,
    mean_of_ends,
    only_where,
    previous,
    switches,
)
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import LogRun, Notes
from specprof.collectors.logs.startup import PrintedSettings
from specprof.collectors.windows import PPM
from specprof.records import GraphMode

LOG = EngineLog("sglang", "SGLang (`Decode batch`)")

START = Line(
    r"server_args=(?:ServerArgs\(|\{)",
    r"(?s)(?<=[({])(?P<settings>.+)",
    needs="",
    keywords=("server_args=",),
    longest=60_000,
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    printed = PrintedSettings(values["settings"])
    notes.facts |= describe(printed, printed.only, "decode_log_interval")


DECODE = Line(  # its accept rate has meant two things, so it only serves to notice another depth
    r"Decode batch",
    r"#running- req : (?P<running>INT) ,",
    r"#(?:full )?token : (?P<context_tokens>INT) ,",
    r"token usage : (?P<kv_share>\d\.\d\d)",
    r"accept len : (?P<length>INT\.\d\d)",
    r"accept rate : (?P<accept_rate>\d\.\d\d)",
    r"cuda graph : (?P<has_graph>True|False)",
    r"gen throughput \(token/s\) : (?P<rate>INT\.\d\d)",
    r"#queue- req : (?P<waiting>INT)",
    needs="running rate waiting",
)
PREFILL = Line(r"Prefill batch", r"#running- req : (?P<running>INT) ,", r"#queue- req : INT")
STEPS_A_LINE = 40  # the default of --decode-log-interval
NO_COUNTS = "SGLang's log has no counts; use `specprof attach`"


def _windows(lines: LineColumns) -> WindowColumns:
    is_prefill = lines.are(PREFILL)
    has_values = (lines["running"] > 0) | (np.isnan(lines["running"]) & (lines["length"] >= 1))
    # Every stage of a pipeline prints the same batch.
    rows = np.flatnonzero(~is_prefill & has_values & ~(lines["stage"] > 0))
    batch = lines.at(rows)
    replica, running, length = batch["replica"], batch["running"], batch["length"]

    def came_since_last(happened: Mask) -> Mask:
        if not happened.any():
            return happened[rows]
        by_replica = pd.Series(happened).groupby(np.nan_to_num(lines["replica"]))
        counts = by_replica.cumsum().to_numpy(float)[rows]
        return np.asarray(counts > np.nan_to_num(previous(counts, replica)))

    speculates = (length >= 1) | (batch["accept_rate"] >= 0)
    is_plain = ~speculates & (batch["rate"] >= 0)
    before = previous(running, replica)
    before = np.where(np.isnan(before), running, before)
    mean_running = mean_of_ends(running, before)
    step_s = mean_running * np.where(is_plain, 1, length) / batch["rate"]
    was_idle = came_since_last(is_prefill & (lines["running"] == 0))
    is_timed = is_steady(running, before) & ~was_idle & (batch["rate"] > 0)
    has_graph = [batch["has_graph"] == "True", batch["has_graph"] == "False"]
    graphs = np.select(has_graph, [GraphMode.FULL, GraphMode.EAGER], np.nan)
    values = {
        "replica": replica,
        "running": np.where(is_timed, mean_running, running),
        "waiting": batch["waiting"],
        "kv_permille": batch["kv_share"] * 1000,
        "context_tokens": batch["context_tokens"],
        "graph_mode": graphs,
        "holds_prefill": came_since_last(is_prefill),
        "assumed_request_steps": np.fmax(running, 1) * STEPS_A_LINE,
        "accept_length_ppm": only_where(length >= 1, length * PPM),
        "step_ns": only_where(is_timed, step_s * 1e9),
        **dict.fromkeys(("drafts", "drafted", "accepted"), np.where(is_plain, 0, np.nan)),
    }
    is_other = changes(graphs) & (running == previous(running))
    is_other |= _has_other_depth(length, batch["accept_rate"])
    follows_silence = batch["time_s"] - previous(batch["time_s"]) > SILENCE_S
    starts_run = switches(speculates, is_plain) | (is_other & follows_silence)
    return WindowColumns(rows, values, starts_run, speculates)


def _has_other_depth(length: LineValues, accept_rate: LineValues) -> Mask:
    """Whether no draft length fits a line and the one before, with or without the bonus token."""
    is_other = np.ones(len(length), bool)
    for tokens in (length, length - 1):
        least = (tokens - ROUNDING) / (accept_rate + ROUNDING)
        most = (tokens + ROUNDING) / np.maximum(accept_rate - ROUNDING, 0)
        is_other &= np.ceil(np.maximum(least, previous(least))) > np.minimum(most, previous(most))
    return is_other


def _finish(run: LogRun) -> None:
    interval = run.facts.get("settings", {}).get("decode_log_interval")
    if type(interval) is int and interval > 0:
        run.column("assumed_request_steps")[:] *= interval / STEPS_A_LINE
    run.absent |= {
        "counts": NO_COUNTS,
        "coverage": NO_COUNTS,
        "step_ms": "no `Decode batch` line has a throughput over steady load, free of idle time; "
        "keep the load steady for a few lines",
    }
    run.estimated["step_ms"] = FROM_LOAD
    running, is_timed = run.column("running"), run.column("step_ns") > 0
    if is_timed.sum() == 1 and is_timed[0]:
        run.estimated["step_ms"] += "'s first line, which may span idle time"
    if run.speculates and differs(running, running[:1]).any():
        by_load = "the printed lengths, weighted by the requests running"
        run.estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), by_load)


LOG.bulk([DECODE, PREFILL], _windows, _finish)
