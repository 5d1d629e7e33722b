"""All-reduce latency by message size, and what it implies for a server's steps."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.observe.estimates.collectives import Estimator
from specprof.model.facts import Facts
from specprof.model.link import LinkTable
from specprof.records import TABLES, Op, Phase

NS_PER_US = 1000
MODEL_SETTINGS = ("layers", "hidden_size", "activation_bytes")
LARGEST_SETTING = 2**20


def link_estimator(table: LinkTable, facts: Facts) -> Estimator:
    return Estimator(describe_origin(table, facts), partial(estimate_collectives, table, facts))


def estimate_collectives(table: LinkTable, facts: Facts, steps: pd.DataFrame) -> pd.DataFrame | str:
    """The verify phase's all-reduces as rows of `collective_sums`, or why there is no estimate."""
    table = table.for_ranks(facts.ranks)
    if reason := _why_unfit(table, facts):
        return reason
    model = {name: model_setting(facts, name) for name in MODEL_SETTINGS}
    if missing := [name for name, value in model.items() if not value]:
        return f"the recording lacks the model's {', '.join(missing)}, which the estimate needs"
    if steps.empty:
        return "no decode step was timed"
    sizes = step_tokens(steps).to_numpy(float) * model["hidden_size"] * model["activation_bytes"]
    measured = sorted(table.latency_us)
    if sizes.min() < measured[0] or sizes.max() > measured[-1]:
        return (
            f"the steps all-reduce {_span(sizes.min(), sizes.max())}, and the table covers "
            f"{_span(measured[0], measured[-1])}; run `specprof linkbench --like RECORDING`"
        )
    calls = 2 * model["layers"] + 1
    latency_us = np.interp(sizes, measured, [table.latency_us[size] for size in measured])
    total_ns = np.rint(calls * latency_us * NS_PER_US).astype(np.int64)
    columns = {
        "step": steps["step"].to_numpy(),
        "op": _repeated(Op.ALL_REDUCE, len(steps)),
        "phase": _repeated(Phase.VERIFY, len(steps)),
        "bytes": sizes.astype(np.int64),
        "calls": calls,
        "total_ns": total_ns,
        "transfer_ns": total_ns,
    }
    return pd.DataFrame({name: columns.get(name, 0) for name in TABLES["collective_sums"]})


def describe_origin(table: LinkTable, facts: Facts) -> str:
    """What follows "estimated from"."""
    chosen = table.for_ranks(facts.ranks)
    ranks = f"of {chosen.ranks} ranks" if chosen.ranks else "that does not state its ranks"
    article = "an" if chosen.tool == "nccl-tests" else "a"
    which = f" (the last that fits, of {len(table.earlier) + 1})" if table.earlier else ""
    return f"{article} {chosen.tool} table {ranks}{which}"


def model_setting(facts: Facts, name: str) -> int:
    """0 where the engine did not tell, or the value makes no sense."""
    value = facts.settings.get(name)
    return value if type(value) is int and 0 < value <= LARGEST_SETTING else 0


def step_tokens(steps: pd.DataFrame) -> pd.Series:
    """In each step's forward pass."""
    return steps["tokens"].fillna(steps["batch"] + steps["drafted"])


def _why_unfit(table: LinkTable, facts: Facts) -> str:
    if not table.latency_us:
        return "a topology does not say how long an all-reduce takes; run `specprof linkbench`"
    if not facts.ranks:
        return "the recording does not say how many ranks the server has"
    if facts.ranks == 1:
        return "the server has one rank, so it makes no all-reduce"
    if facts.traits.parallelism.is_pipelined or facts.traits.parallelism.splits_attention:
        return "the estimate knows plain tensor parallelism only, and this server uses more"
    if table.ranks not in (None, facts.ranks):
        return (
            f"the table is of {table.ranks} rank{'' if table.ranks == 1 else 's'} and the server "
            f"has {facts.ranks}; run `specprof linkbench --ranks {facts.ranks}`"
        )
    if table.device and facts.device and (table.device == "cpu") != (facts.device == "cpu"):
        return (
            f"the table was measured on {table.device} and the server runs on {facts.device}; "
            "run `specprof linkbench --like RECORDING` on the server's machine"
        )
    return ""


def _span(least_bytes: float, most_bytes: float) -> str:
    most = f"{most_bytes:,.0f} bytes"
    return most if least_bytes == most_bytes else f"{least_bytes:,.0f} to {most}"


def _repeated(member: Op | Phase, count: int) -> pd.Series:
    labels = [other.name.lower() for other in type(member)]
    return pd.Series([member.name.lower()] * count, dtype=pd.CategoricalDtype(labels))
