"""The decode steps that every figure of time is worked out from, their load and their graphs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.resampling import MOST_GROUPS, Blocks, Sampled
from specprof.model.facts import Facts
from specprof.model.figure import Bound, Figure, Known
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

NS_PER_MS, NS_PER_US = 1e6, 1e3
PHASES = ("draft", "verify", "sample")
SHORT_CONTEXT_TOKENS = 256  # below this, attention is a small part of a step
HARMLESS_SLOWDOWN = 1.05  # tracing that slows a step no more than this leaves the waiting as it is
EAGER_SHARE = 0.1  # of the decode steps; fewer move a phase's mean too little to name it


@dataclass(frozen=True)
class Tracing:
    """The traced steps that give the timed ones their idle time, and on a GPU their collectives."""

    origin: Reason | None = None  # None where every timed step was traced
    slowdown: float | None = None  # traced over untraced step time, at like load
    waits_for_replicas: bool = False  # in its collectives, where that passes for transfer
    idle_assumption: Reason | None = None

    @property
    def idle_origin(self) -> Reason | None:
        if self.origin and self.idle_assumption:
            return Why.BOTH(self.origin, self.idle_assumption)
        return self.origin or self.idle_assumption

    @property
    def may_inflate_waits(self) -> bool:
        return self.slowdown is None or self.slowdown > HARMLESS_SLOWDOWN


@dataclass(frozen=True)
class TimedSteps:
    """Rows of equal weight, each a decode step or a mean one, that all have the same parts timed.

    `steps` has the columns of the tables `steps` and `step_times`, and `gives_one_token` to each
    request. A mean step also has its `window`. Traced kernels add `PHASE_idle_ns` and
    `host_busy_ns` to it, and `launch_wait_ns` to the sums.
    """

    steps: pd.DataFrame
    collective_sums: pd.DataFrame
    measured: frozenset[str]  # of PHASES and "collectives"
    prefill_share: Figure  # of the busy time, with mixed steps
    independent_stretches: float  # about how many the steps fall into
    most_blocks: int = MOST_GROUPS
    may_be_few: bool = False  # as in a trace, where even one step is used
    pauses_s: Sequence[float] = ()  # steps that were left out
    holds_prefill: bool = False  # in the steps' times
    unfairness: float = 1.0  # the tokens a step in all windows, over those in the timed ones
    collectives_origin: Reason | None = None  # where the sums are not all these steps' own
    is_profiled: bool = False  # the sums come from traced kernels
    has_rank_wait: bool = True
    tracing: Tracing | None = None
    is_traced_at_other_load: bool = False  # so the traced steps give no collectives
    why_link_is_unused: Reason | None = None
    # Where estimates were scaled to another load: the same, with the least and the most transfer.
    at_other_growths: Callable[[], list[TimedSteps]] = list

    @property
    def waits_may_be_inflated(self) -> bool:
        return self.is_profiled and self.tracing is not None and self.tracing.may_inflate_waits

    @property
    def is_from_link_table(self) -> bool:
        """Whether the transfer is an estimator's."""
        return self.collectives_origin is not None and not self.has_rank_wait

    @property
    def is_on_gpu(self) -> bool:
        return bool((self.steps["clock"] == "device").any())

    @property
    def are_few(self) -> bool:
        return self.may_be_few and len(self.steps) < FEWEST_STEPS

    @cached_property
    def blocks(self) -> Blocks:
        wanted = self.independent_stretches
        return Blocks(self.steps["step"], wanted, most=self.most_blocks, are_few=self.are_few)

    def only(self, chosen: pd.Series) -> TimedSteps:
        """The steps for which the mask holds, with as many blocks as they can bear."""
        steps, sums = self.steps[chosen], self.collective_sums
        stretches = self.independent_stretches * len(steps) / max(len(self.steps), 1)
        most_blocks = self.most_blocks
        if "window" in steps:
            stretches = most_blocks = min(most_blocks, steps["window"].nunique())
        return replace(
            self,
            steps=steps,
            collective_sums=sums[sums["step"].isin(steps["step"])],
            independent_stretches=stretches,
            most_blocks=most_blocks,
            at_other_growths=list,
        )

    def fairly(self, rate: Known) -> Known:
        """With an interval that also holds what the windows that were not timed may add."""
        if self.unfairness == 1:
            return rate
        low, high = rate.interval or (rate.value, rate.value)
        return rate.within((low * min(self.unfairness, 1), high * max(self.unfairness, 1)))

    def mean_ms(self, rows: pd.DataFrame, values_ns: pd.Series | np.ndarray) -> Sampled:
        """For a decode step, from any rows that have a `step`."""
        values = pd.Series(values_ns).to_numpy(float, na_value=0)
        return self.blocks.mean(rows["step"], values) / NS_PER_MS

    def calls_a_step(self, sums: pd.DataFrame) -> Known:
        return Known(float(sums["calls"].sum()) / len(self.steps), self.collectives_origin)


def every_step(recording: Recording) -> pd.DataFrame:
    """With its times, if it has any. Each comes once, even where a damaged file repeats it."""
    times = recording.step_times.drop_duplicates("step")
    return recording.steps.drop_duplicates("step").merge(times, "left", "step")


def transfer_bound(sums: pd.DataFrame) -> Bound | None:
    """Transfer may hold some waiting for a rank that was not seen, or a fused kernel's work."""
    return Bound.AT_MOST if has_any(sums, "ranks_missing") or has_any(sums, "is_fused") else None


def has_any(sums: pd.DataFrame, column: str) -> bool:
    return column in sums and bool(sums[column].any())


def exposed(traced_sums: pd.DataFrame) -> pd.DataFrame:
    """A collective that runs beside other kernels costs the step only the rest of its time."""
    return traced_sums.assign(
        total_ns=traced_sums["exposed_ns"], transfer_ns=traced_sums["exposed_transfer_ns"]
    )


def mean_context(steps: pd.DataFrame) -> pd.Series:
    """Of each step's requests, in tokens. All short ones count as one length."""
    return (steps["context_tokens"] / steps["batch"]).astype(float).clip(lower=SHORT_CONTEXT_TOKENS)


def batch_cells(steps: pd.DataFrame) -> pd.Series:
    """Each step's batch size in half octaves, so that those up to 4 stand alone."""
    return pd.Series(np.round(2 * np.log2(steps["batch"].astype(float))), index=steps.index)


def load_cells(steps: pd.DataFrame) -> pd.DataFrame:
    """Each step's batch size and mean context, in half octaves.

    Steps whose context was not measured share one context cell, far from every measured one.
    """
    context = mean_context(steps).fillna(1)
    return pd.DataFrame(
        {"batch": batch_cells(steps), "context": np.floor(2 * np.log2(context))},
        index=steps.index,
    )


def lacks_full_graph(steps: pd.DataFrame, facts: Facts) -> dict[str, pd.Series]:
    """For draft and verify, the steps that are known to have run it eagerly or in pieces."""
    # A whole drafter replays at most a graph for each position, and perhaps one to catch up.
    most_replays = (facts.draft_depth or math.inf) + facts.traits.catch_up_graphs
    replays = steps["draft_replays"].astype(float)
    has_kernels = (steps["draft_ns"].astype(float) > 0) & (not facts.traits.drafts_on_host)
    is_piecewise = (replays > most_replays) | (steps["graph_mode"] == "piecewise")
    return {
        "draft": has_kernels & ((replays == 0) | is_piecewise),
        "verify": steps["graph_mode"].isin(["eager", "piecewise"]),
    }


def possibly_launch_bound(timed: TimedSteps, facts: Facts) -> list[str]:
    """CUDA events count the idle time inside such a phase, and only kernels tell it apart."""
    steps, phases = timed.steps, []
    for phase, is_lacking in lacks_full_graph(steps, facts).items():
        is_doubted = is_lacking & (steps["clock"] == "device")
        if f"{phase}_idle_ns" in steps:
            is_doubted &= steps[f"{phase}_idle_ns"].isna()
        if phase in timed.measured and is_doubted.sum() > EAGER_SHARE * len(steps):
            phases.append(phase)
    return phases
