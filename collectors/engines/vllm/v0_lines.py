"""The speculation lines of vLLM's V0 engine, and of its earliest V1. V0's counts are cumulative."""

from __future__ import annotations

import numpy as np

from specprof.collectors.logs.bulk import (
    BulkFormat,
    LineColumns,
    WindowColumns,
    differs,
    filled,
    last_known,
    only_where,
)
from specprof.collectors.logs.patterns import Line
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.windows import NS_PER_MS, Window

COUNTS = Line(
    r"Speculative metrics :",
    r"speculative tokens : (?P<depth>INT) ,",
    r"accepted tokens : (?P<accepted>INT) ,",
    r"draft tokens(?: tokens)? : (?P<drafted>INT) ,",
    r"emitted tokens(?: tokens)? : (?P<emitted>INT) \.",
    needs="accepted drafted",
)
TIMES = Line(  # its "scoring" is the target's forward pass, and its "verification" only the sampler
    r"SpecDecodeWorker stage times :",
    r"proposal_tok_ms = (?P<token_ms>INT\.\d\d)",
    r"scoring_time_ms = (?P<verify_ms>INT\.\d\d)",
    r"verification_time_ms = (?P<sample_ms>INT\.\d\d)",
    needs="sample_ms",
)
NO_STEPS = "vLLM V0 does not count the steps without a draft, here or in /metrics; upgrade vLLM"


def windows(lines: LineColumns) -> WindowColumns:
    is_total = (lines["depth"] > 0) & (lines["drafted"] + lines["emitted"] >= 0)
    is_earliest_v1 = np.isnan(lines["depth"]) & (lines["drafted"] > 0) & (lines["accepted"] >= 0)
    has_times = lines["token_ms"] + lines["verify_ms"] + lines["sample_ms"] >= 0
    depth, all_drafted, all_emitted, starts = (
        only_where(is_total, lines[name]) for name in ("depth", "drafted", "emitted", "starts")
    )
    is_back = differs(depth, last_known(depth)) | (all_drafted < last_known(all_drafted))
    goes_on = (starts == last_known(starts)) & ~is_back
    drafted = all_drafted - np.where(goes_on, last_known(all_drafted), 0)
    emitted = all_emitted - np.where(goes_on, last_known(all_emitted), 0)
    drafts = drafted / depth
    values = {
        "drafts": drafts,
        "drafted": np.where(is_earliest_v1, lines["drafted"], drafted),
        # V0's own count of accepted tokens includes those after a rejection.
        "accepted": np.where(is_earliest_v1, lines["accepted"], np.maximum(emitted - drafts, 0)),
        "draft_ns": lines["token_ms"] * NS_PER_MS,  # of one token
        "verify_ns": lines["verify_ms"] * NS_PER_MS,
        "sample_ns": only_where(has_times, lines["sample_ms"] * NS_PER_MS),
    }
    # Even a line that was cut shows that the server speculates.
    rows = np.flatnonzero((drafts > 0) | (lines.are(COUNTS) & ~is_total) | has_times)

    def keep(run: LogRun, own: slice) -> None:
        if (latest := filled(depth[rows[own]])[-1]) > 0:
            run.facts["draft_depth"] = int(latest)

    restarts = np.cumsum(is_back & ~differs(starts, last_known(starts)))[rows]
    return WindowColumns(
        rows,
        {name: column[rows] for name, column in values.items()},
        starts_run=np.diff(restarts, prepend=0) > 0,
        speculates=np.ones(len(rows), bool),
        keep=keep,
    )


def finish(run: LogRun) -> None:
    """Each line of times is of a single step, so one window with their means replaces them."""
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), NO_STEPS)
    has_times = run.column("sample_ns") >= 0
    if not has_times.all():
        run.absent["accept_length"] = "these lines give neither the drafts nor their length"
    if not has_times.any():
        return
    token_ns, verify_ns, sample_ns = (
        float(np.average(run.column(name)[has_times], weights=run.column("merged")[has_times]))
        for name in ("draft_ns", "verify_ns", "sample_ns")
    )
    if not (depth := run.facts.get("draft_depth") or 0):
        run.absent["draft"] = (
            f"drafting took {token_ns / NS_PER_MS:.2f} ms a draft token, and the draft length "
            "is missing; add a `Speculative metrics` line"
        )
    run.keep_only(~has_times)
    run.add(Window(draft_ns=token_ns * depth or None, verify_ns=verify_ns, sample_ns=sample_ns))


FORMAT = BulkFormat((COUNTS, TIMES), windows, finish)
