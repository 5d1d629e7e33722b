"""Each arm's means over like text and like batches, with their draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.arrays import floats
from specprof.analysis.measure.trial.weights import weighted_rows
from specprof.analysis.observe.timed import NS_PER_MS, batch_cells
from specprof.analysis.observe.trial_steps import TrialSteps
from specprof.analysis.resampling import FEWEST_GROUPS, MOST_GROUPS, Groups, Sampled

FEWEST_STEPS_AN_ARM = 12  # two blocks
FEWEST_STEPS_A_CELL = 3


@dataclass(frozen=True)
class SampledArm:
    length: int
    steps: pd.DataFrame  # those that its times are from
    step_ms: Sampled
    draft_ms: Sampled | None
    target_collectives_ms: float | None
    tokens: Sampled  # that a request's step accepts or samples
    delivered: Sampled  # the same, without those past a request's end


@dataclass(frozen=True)
class Comparison:
    arms: list[SampledArm]  # by rising length, up to the server's own
    batch: float
    rounds: int
    requests: int
    missed_share: float
    by_round: Groups
    by_request: Groups  # or by round too, where the requests are few


def compare_arms(trial: TrialSteps, chosen: pd.Series | None = None) -> Comparison | None:
    """`chosen` is a mask of the timed steps. None unless a shorter length can be compared."""
    timed = trial.timed.steps if chosen is None else trial.timed.steps[chosen]
    decoded = timed.merge(trial.labels, on="step").query("round > 0 and request_steps > 0")
    if decoded.empty:
        return None
    # A server with a table of its own has another length at other loads.
    own_length = int(decoded["own_length"].mode().iloc[0])
    decoded = decoded[decoded["own_length"] == own_length]
    rows = weighted_rows(trial.requests, decoded)
    weights = rows.groupby("step")["weight"].mean()
    steps = _at_like_batches(decoded.join(weights, on="step", how="inner"))
    lengths = sorted(steps["length"].unique().tolist())
    if len(lengths) < 2 or lengths[-1] != own_length:
        return None

    rows = rows[rows["length"].isin(lengths)]
    by_round, steps["group"] = _grouped(steps["round"], seed=0)
    has_enough_requests = rows["request"].nunique() >= FEWEST_GROUPS
    by_request, groups = _grouped(rows["request" if has_enough_requests else "round"], seed=1)
    rows = rows.assign(group=groups)
    cell_shares = steps["cell"].value_counts(normalize=True)
    sums = trial.timed.collective_sums
    in_target_ns = sums[sums["phase"] != "draft"].groupby("step")["total_ns"].sum()
    steps["target_collectives_ns"] = steps["step"].map(in_target_ns).fillna(0)

    def sampled(length: int) -> SampledArm:
        own_steps, own_rows = steps[steps["length"] == length], rows[rows["length"] == length]

        def mean_ms(column: str) -> Sampled:
            cells = own_steps.groupby("cell")
            means_ns = [cell_shares[c] * _mean(by_round, each, column) for c, each in cells]
            return np.asarray(np.sum(means_ns, axis=0) / NS_PER_MS)

        has_collectives = "collectives" in trial.timed.measured
        return SampledArm(
            length,
            own_steps,
            mean_ms("step_ns"),
            mean_ms("draft_ns") if "draft" in trial.timed.measured else None,
            float(mean_ms("target_collectives_ns")[0]) if has_collectives else None,
            _mean(by_request, own_rows, "tokens"),
            _mean(by_request, own_rows, "delivered"),
        )

    arms_met = rows.groupby("request")["length"].nunique()
    return Comparison(
        [sampled(length) for length in lengths],
        batch=float(steps["request_steps"].mean()),
        rounds=int(steps["round"].nunique()),
        requests=len(arms_met),
        missed_share=float((arms_met < len(lengths)).mean()),
        by_round=by_round,
        by_request=by_request,
    )


def _at_like_batches(steps: pd.DataFrame) -> pd.DataFrame:
    """The arms that have enough steps, at the batch sizes that all of them ran."""
    steps = steps.assign(cell=batch_cells(steps))
    steps = steps[steps.groupby("length")["step"].transform("size") >= FEWEST_STEPS_AN_ARM]
    counts = pd.crosstab(steps["cell"], steps["length"])
    shared = counts[(counts >= FEWEST_STEPS_A_CELL).all(axis=1)]
    has_enough = bool((shared.sum() >= FEWEST_STEPS_AN_ARM).all())
    return steps[steps["cell"].isin(shared.index) & has_enough].copy()


def _grouped(values: pd.Series, seed: int) -> tuple[Groups, NDArray[np.intp]]:
    """Where there are many, neighbours in time share a group."""
    codes, distinct = pd.factorize(values)
    count = min(len(distinct), MOST_GROUPS)
    return Groups(count, seed), codes * count // len(distinct)


def _mean(groups: Groups, rows: pd.DataFrame, column: str) -> Sampled:
    weights = floats(rows["weight"])
    total = groups.total(rows["group"], weights * floats(rows[column]))
    return total / groups.total(rows["group"], weights)
