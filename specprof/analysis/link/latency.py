"""All-reduce latency by message size, and what it implies for a server's steps."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.estimates import Estimator
from specprof.analysis.observe.timed import NS_PER_US
from specprof.model.facts import Facts
from specprof.model.link import LinkTable
from specprof.model.reasons import Reason, Why
from specprof.model.shape import USUAL_ACTIVATION_BYTES, ModelShape, dimension
from specprof.records import TABLES, Op, Phase


def link_estimator(table: LinkTable, facts: Facts, model: ModelShape | None = None) -> Estimator:
    """`model` is the one that the user gave."""
    sums_of = partial(estimate_collectives, table, facts, model=model)
    return Estimator(describe_origin(table, facts), sums_of, served_shape(facts, model))


def estimate_collectives(
    table: LinkTable, facts: Facts, steps: pd.DataFrame, model: ModelShape | None = None
) -> pd.DataFrame | Reason:
    """The verify phase's all-reduces as rows of `collective_sums`, or why there is no estimate."""
    table, shape = table.for_ranks(facts.ranks), served_shape(facts, model)
    if reason := _why_unfit(table, facts):
        return reason
    if steps.empty:
        return Why.LINK_NEEDS_STEP_TIME()
    if shape is None:
        return Why.LINK_NEEDS_MODEL()
    tokens = _verified_tokens(steps, facts)
    sizes = tokens * shape.hidden_size * shape.activation_bytes
    measured = sorted(table.latency_us)
    if sizes.min() < measured[0] or sizes.max() > measured[-1]:
        needed, covered = _span(sizes.min(), sizes.max()), _span(measured[0], measured[-1])
        return Why.LINK_OF_OTHER_SIZES(needed, covered, _options_for(steps, tokens, shape))
    latency_us = np.interp(sizes, measured, [table.latency_us[size] for size in measured])
    total_ns = np.rint(shape.all_reduces * latency_us * NS_PER_US).astype(np.int64)
    columns = {
        "step": steps["step"].to_numpy(),
        "op": _repeated(Op.ALL_REDUCE, len(steps)),
        "phase": _repeated(Phase.VERIFY, len(steps)),
        "bytes": sizes.astype(np.int64),
        "calls": shape.all_reduces,
        "total_ns": total_ns,
        "transfer_ns": total_ns,
    }
    return pd.DataFrame({name: columns.get(name, 0) for name in TABLES["collective_sums"]})


def describe_origin(table: LinkTable, facts: Facts) -> Reason:
    chosen = table.for_ranks(facts.ranks)
    which = Why.OF_RANKS(chosen.ranks) if chosen.ranks else Why.OF_UNSTATED_RANKS()
    if table.earlier:
        which = Why.LAST_THAT_FITS(which, len(table.earlier) + 1)
    if not facts.ranks:
        which = Why.TAKEN_TO_FIT(which)
    return Why.NCCL_TABLE(which) if chosen.tool == "nccl-tests" else Why.LINKBENCH_TABLE(which)


def served_shape(facts: Facts, given: ModelShape | None = None) -> ModelShape | None:
    """The user's model comes before the source's, but the server has the last word on the dtype."""
    layers, hidden_size = (dimension(facts.settings.get(n)) for n in ("layers", "hidden_size"))
    shape = given or ModelShape(layers, hidden_size, USUAL_ACTIVATION_BYTES)
    if not all(shape):
        return None
    return shape._replace(activation_bytes=facts.traits.activation_bytes or shape.activation_bytes)


def step_tokens(steps: pd.DataFrame) -> pd.Series:
    """In each step's forward pass. NaN where the source does not count drafted tokens."""
    return steps["tokens"].fillna(steps["batch"] + steps["drafted"])


def _verified_tokens(steps: pd.DataFrame, facts: Facts) -> Floats:
    """As counted, or else as the settings say, or else the fewest that the acceptance allows."""
    tokens, batch = floats(step_tokens(steps)), floats(steps["batch"])
    if not np.isnan(tokens).any():
        return tokens
    most_accepted = np.nan_to_num(floats(steps["accepted"]) / batch).max()
    each = facts.traits.verified_tokens or 1 + math.ceil(round(most_accepted, 6))
    return np.where(np.isnan(tokens), batch * each, tokens)


def _why_unfit(table: LinkTable, facts: Facts) -> Reason | None:
    layout = facts.traits.parallelism
    if not table.latency_us:
        return Why.LINK_IS_TOPOLOGY()
    if facts.traits.is_one_process:
        return Why.LINK_OF_ONE_PROCESS()
    if layout.is_pipelined and layout.tensor_ranks == 1:
        return Why.LINK_OF_PIPELINE()
    # Replicas of one rank each may still share their experts.
    meets_replicas_alone = facts.ranks == 1 and layout.meeting_replicas > 1
    if layout.is_pipelined or layout.splits_attention or meets_replicas_alone:
        return Why.LINK_NEEDS_PLAIN_PARALLELISM()
    if facts.ranks == 1:
        return Why.LINK_OF_ONE_RANK()
    if facts.ranks and table.ranks is not None and table.ranks != facts.ranks:
        return Why.LINK_OF_OTHER_RANKS(table.ranks, facts.ranks)
    if table.ranks == 1:
        return Why.LINK_TABLE_OF_ONE_RANK()
    if table.device and facts.device and (table.device == "cpu") != (facts.device == "cpu"):
        return Why.LINK_OF_OTHER_DEVICE(table.device, facts.device)
    return None


def _options_for(steps: pd.DataFrame, tokens: Floats, shape: ModelShape) -> Reason:
    """Those with which `linkbench` covers the largest step."""
    batch = math.ceil(floats(steps["batch"])[tokens.argmax()])
    draft_length = max(math.ceil(tokens.max() / batch) - 1, 1)
    return Why.LINKBENCH_OPTIONS(shape.hidden_size, shape.activation_bytes, batch, draft_length)


def _span(least_bytes: float, most_bytes: float) -> Reason:
    if least_bytes == most_bytes:
        return Why.BYTES(most_bytes)
    return Why.BYTE_RANGE(least_bytes, most_bytes)


def _repeated(member: Op | Phase, count: int) -> pd.Series:
    labels = [other.name.lower() for other in type(member)]
    return pd.Series([member.name.lower()] * count, dtype=pd.CategoricalDtype(labels))
