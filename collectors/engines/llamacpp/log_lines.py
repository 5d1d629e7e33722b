"""llama-server's lines at the end of each request: its time, and its acceptance."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.engines.llamacpp import log_statistics
from specprof.collectors.engines.llamacpp.log_statistics import Chains
from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.merging import AT
from specprof.collectors.logs.periodic import Windows, differs, filled, last_known, previous
from specprof.collectors.logs.runs import Run
from specprof.collectors.logs.shape import Column

NAME = "llamacpp"
NS_PER_MS = 1e6
NO_DRAFTS = "it needs the `statistics` lines, which newer builds print only with `-lv 4`"
ONE_AT_A_TIME = "each request's own time, as if it ran alone; other slots' work lengthens it"


def windows(lines: pd.DataFrame) -> Windows:
    """One for each request."""
    lines = log_statistics.with_own_names(lines)
    kinds = lines["kind"].to_numpy()
    is_timing = (kinds == Kind.LLAMA_EVAL) & (lines["tokens"].to_numpy() >= 0)
    is_statistics = log_statistics.is_whole(lines)
    rows = np.flatnonzero(is_timing | (kinds == Kind.LLAMA_ACCEPTANCE) | is_statistics)
    # A request prints these kinds in their order, and each but the last at most once.
    is_first = ~(kinds[rows] > previous(kinds[rows]))
    is_first &= ~log_statistics.goes_on(lines, rows)
    firsts, request = rows[is_first], np.cumsum(is_first) - 1

    def of(kind: Kind, *names: str) -> list[Column]:
        own, values = kinds[rows] == kind, np.full((len(names), len(firsts)), np.nan)
        values[:, request[own]] = [lines[name].to_numpy()[rows[own]] for name in names]
        return list(values)

    tokens, ms = of(Kind.LLAMA_EVAL, "tokens", "ms")
    acceptance = of(Kind.LLAMA_ACCEPTANCE, "kind", "accepted", "drafted", "length")
    has_acceptance, (accepted, drafted, length) = acceptance[0] > 0, acceptance[1:]
    slot, starts = (filled(lines[name].to_numpy())[firsts] for name in ("slot", "starts"))
    task = previous(lines["task"].to_numpy())[firsts]
    starts_run = differs(starts, previous(starts)) | ((task == 0) & (previous(task, slot) >= 0))
    own = is_statistics[rows]
    chains = Chains(lines.iloc[rows[own]], request[own], slot, drafted, starts_run)

    # No line means no draft, but at the end of a log it may have been cut off.
    speculates = has_acceptance | (chains.length > 0)
    has_no_draft = ~has_acceptance & (tokens >= 0)
    has_no_draft[-1:] &= (speculates | starts_run | (previous(speculates.astype(float)) != 1))[-1:]
    accepted, drafted = (np.where(has_no_draft, 0, each) for each in (accepted, drafted))
    # A server that prints statistics does so for every request.
    prints = np.select([chains.length > 0, has_no_draft], [1, 0], np.nan)
    starts_run |= chains.starts_run | differs(prints, last_known(prints))

    # A request's first token comes from its prompt, and its time is not in `ms`.
    steps = np.where(tokens - 1 > accepted, tokens - 1 - accepted, np.nan)
    values = {
        "running": np.where(tokens >= 0, 1, np.nan),
        "request_steps": steps,
        "drafts": np.where(drafted == 0, 0, _drafts(accepted, drafted, length, steps)),
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens - 1,
        "step_ns": np.where(ms > 0, ms * NS_PER_MS / steps, np.nan),
    }
    return Windows(firsts, values, starts_run, speculates, keep=chains.keep)


def _drafts(accepted: Column, drafted: Column, length: Column, steps: Column) -> Column:
    """The line does not count them, and its length has two decimals."""
    most = np.fmin(steps, drafted)
    fits_most = (abs(1 + accepted / most - length) <= 0.0051) | (length == 1)
    return np.where(fits_most, most, np.round(accepted / (length - 1)))


def finish(run: Run) -> None:
    table = run.table()
    run.replace_table(table := table[table[:, AT["accepted"]] >= 0])
    run.estimated["step_ms"] = ONE_AT_A_TIME
    run.absent |= dict.fromkeys(("accept_length", "draft"), NO_DRAFTS)
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), "it needs an `eval time` line")
    if run.chains:
        log_statistics.add_totals(run, table)
    elif run.speculates:
        origin = "the printed `mean len`"
        run.estimated |= dict.fromkeys(("counts.drafts", "coverage"), origin)
