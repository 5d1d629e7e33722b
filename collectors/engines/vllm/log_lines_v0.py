"""The speculation lines of vLLM's V0 engine, and of its earliest V1. V0's counts are cumulative."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.merging import AT, Table
from specprof.collectors.logs.periodic import Windows, differs, filled, last_known
from specprof.collectors.logs.runs import Run
from specprof.collectors.windows import Window

NAME = "vllm"
NS_PER_MS = 1e6
NO_STEPS = "V0's log does not count the steps without a draft; use `specprof attach --url`"


def windows(lines: pd.DataFrame) -> Windows:
    """Its "scoring" is the target's forward pass, and its "verification" only the sampler."""
    depth, drafted, accepted, emitted, token_ms, verify_ms, sample_ms, starts = (
        lines[name].to_numpy()
        for name in (
            *("draft_length", "drafted", "accepted", "emitted"),
            *("token_ms", "verify_ms", "sample_ms", "starts"),
        )
    )
    is_total = (depth > 0) & (drafted + emitted >= 0)
    is_earliest_v1 = np.isnan(depth) & (drafted > 0) & (accepted >= 0)
    has_times = token_ms + verify_ms + sample_ms >= 0
    depth, all_drafted, emitted, starts = (
        np.where(is_total, each, np.nan) for each in (depth, drafted, emitted, starts)
    )
    is_back = differs(depth, last_known(depth)) | (all_drafted < last_known(all_drafted))
    goes_on = (starts == last_known(starts)) & ~is_back
    new_drafted, new_emitted = (
        each - np.where(goes_on, last_known(each), 0) for each in (all_drafted, emitted)
    )
    drafts = new_drafted / depth
    values = {
        "drafts": drafts,
        "drafted": np.where(is_earliest_v1, drafted, new_drafted),
        # V0's own count of accepted tokens includes those after a rejection.
        "accepted": np.where(is_earliest_v1, accepted, np.maximum(new_emitted - drafts, 0)),
        "draft_ns": token_ms * NS_PER_MS,  # of one token
        "verify_ns": verify_ms * NS_PER_MS,
        "sample_ns": np.where(has_times, sample_ms * NS_PER_MS, np.nan),
    }
    # Even a line that was cut shows that the server speculates.
    is_other_count = (lines["kind"].to_numpy() == Kind.V0_DRAFTS) & ~is_total
    rows = np.flatnonzero((drafts > 0) | is_other_count | has_times)

    def keep(run: Run, own: slice) -> None:
        if (latest := filled(depth[rows[own]])[-1]) > 0:
            run.facts["draft_depth"] = int(latest)

    starts_run = np.diff(np.cumsum(is_back & ~differs(starts, last_known(starts)))[rows], prepend=0)
    own = {name: each[rows] for name, each in values.items()}
    return Windows(rows, own, starts_run > 0, np.ones(len(rows), bool), keep=keep)


def finish(run: Run) -> None:
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), NO_STEPS)
    table = run.table()
    has_times = table[:, AT["sample_ns"]] >= 0
    run.replace_table(table[~has_times])
    if run.size:
        run.absent["accept_length"] = "these lines give neither the drafts nor their length"
    if has_times.any():
        _add_times(run, table[has_times])


def _add_times(run: Run, steps: Table) -> None:
    token_ns, verify_ns, sample_ns = (
        float(np.average(steps[:, AT[name]], weights=steps[:, AT["merged"]]))
        for name in ("draft_ns", "verify_ns", "sample_ns")
    )
    if not (depth := run.facts.get("draft_depth") or 0):
        run.absent["draft"] = (
            f"drafting took {token_ns / NS_PER_MS:.2f} ms a draft token, and the draft length "
            "is missing; add a `Speculative metrics` line"
        )
    run.add(Window(draft_ns=token_ns * depth or None, verify_ns=verify_ns, sample_ns=sample_ns))
