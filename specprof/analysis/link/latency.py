"""All-reduce latency by message size, and what it implies for a server's steps."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.observe.estimates import Estimator
from specprof.analysis.observe.timed import NS_PER_US
from specprof.model.facts import Facts
from specprof.model.link import LinkTable
from specprof.model.reasons import Reason, Why
from specprof.records import TABLES, Op, Phase

MODEL_SETTINGS = ("layers", "hidden_size", "activation_bytes")
LARGEST_SETTING = 2**20


def link_estimator(table: LinkTable, facts: Facts) -> Estimator:
    return Estimator(describe_origin(table, facts), partial(estimate_collectives, table, facts))


def estimate_collectives(
    table: LinkTable, facts: Facts, steps: pd.DataFrame
) -> pd.DataFrame | Reason:
    """The verify phase's all-reduces as rows of `collective_sums`, or why there is no estimate."""
    table = table.for_ranks(facts.ranks)
    if reason := _why_unfit(table, facts):
        return reason
    model = {name: model_setting(facts, name) for name in MODEL_SETTINGS}
    if missing := [name for name, value in model.items() if not value]:
        return Why.LINK_NEEDS_MODEL(", ".join(missing))
    if steps.empty:
        return Why.NO_STEPS()
    sizes = step_tokens(steps).to_numpy(float) * model["hidden_size"] * model["activation_bytes"]
    measured = sorted(table.latency_us)
    if sizes.min() < measured[0] or sizes.max() > measured[-1]:
        needed, covered = _span(sizes.min(), sizes.max()), _span(measured[0], measured[-1])
        return Why.LINK_OF_OTHER_SIZES(needed, covered)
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


def describe_origin(table: LinkTable, facts: Facts) -> Reason:
    chosen = table.for_ranks(facts.ranks)
    which = Why.OF_RANKS(chosen.ranks) if chosen.ranks else Why.OF_UNSTATED_RANKS()
    if table.earlier:
        which = Why.LAST_THAT_FITS(which, len(table.earlier) + 1)
    return Why.NCCL_TABLE(which) if chosen.tool == "nccl-tests" else Why.LINKBENCH_TABLE(which)


def model_setting(facts: Facts, name: str) -> int:
    """0 where the engine did not tell, or the value makes no sense."""
    value = facts.settings.get(name)
    return value if type(value) is int and 0 < value <= LARGEST_SETTING else 0


def step_tokens(steps: pd.DataFrame) -> pd.Series:
    """In each step's forward pass."""
    return steps["tokens"].fillna(steps["batch"] + steps["drafted"])


def _why_unfit(table: LinkTable, facts: Facts) -> Reason | None:
    if not table.latency_us:
        return Why.LINK_IS_TOPOLOGY()
    if not facts.ranks:
        return Why.LINK_NEEDS_RANKS()
    if facts.ranks == 1:
        return Why.LINK_OF_ONE_RANK()
    if facts.traits.parallelism.is_pipelined or facts.traits.parallelism.splits_attention:
        return Why.LINK_NEEDS_PLAIN_PARALLELISM()
    if table.ranks is not None and table.ranks != facts.ranks:
        return Why.LINK_OF_OTHER_RANKS(table.ranks, facts.ranks)
    if table.device and facts.device and (table.device == "cpu") != (facts.device == "cpu"):
        return Why.LINK_OF_OTHER_DEVICE(table.device, facts.device)
    return None


def _span(least_bytes: float, most_bytes: float) -> Reason:
    if least_bytes == most_bytes:
        return Why.BYTES(most_bytes)
    return Why.BYTE_RANGE(least_bytes, most_bytes)


def _repeated(member: Op | Phase, count: int) -> pd.Series:
    labels = [other.name.lower() for other in type(member)]
    return pd.Series([member.name.lower()] * count, dtype=pd.CategoricalDtype(labels))
