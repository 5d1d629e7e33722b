"""The loads that a recording's steps had, and the terms of their cost."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.observe.timed import NS_PER_MS, load_cells
from specprof.analysis.predict.step_cost.fitting import Matrix, load_means

# `speculating` is what a step pays for having any draft, such as another attention kernel.
TERMS = ["fixed", "speculating", "request", "token", "context_token"]
MOST_CLIFFS = 8


@dataclass(frozen=True)
class Mix:
    """Some loads, and the share of the steps that each has."""

    shares: Matrix
    batch: Matrix
    drafted: Matrix  # tokens, over the whole batch
    context_tokens: Matrix  # likewise

    @staticmethod
    def of(loads: pd.DataFrame) -> Mix:
        steps, batch, tokens, context_tokens = (
            loads[name].to_numpy(float) for name in ("steps", "request", "token", "context_token")
        )
        return Mix(steps / steps.sum(), batch, tokens - batch, context_tokens)

    def terms(self, cliffs: Matrix) -> Matrix:
        """A row for each load: TERMS, and then whether its tokens are above each cliff."""
        tokens = self.batch + self.drafted
        linear = [np.ones_like(tokens), self.drafted > 0, self.batch, tokens, self.context_tokens]
        return np.column_stack([*linear, np.greater.outer(tokens, cliffs)]).astype(float)

    @property
    def mean_batch(self) -> float:
        return float(self.shares @ self.batch)

    @property
    def steps_with_draft(self) -> float:
        return float(self.shares @ (self.drafted > 0))

    def drafting(self, steps_with_draft: float, drafted_tokens: float) -> Mix:
        """Like loads, with drafts in that share of steps and that many tokens for a request."""
        has_draft = self.drafted > 0
        # A kind of step that was never seen takes the batches of the other kind.
        kinds = [kind if kind.any() else ~kind for kind in (~has_draft, has_draft)]
        plain, drafting = (self.shares * kind / (self.shares @ kind) for kind in kinds)
        shares = np.append(plain * (1 - steps_with_draft), drafting * steps_with_draft)
        drafted = np.append(0 * self.batch, self.drafted if has_draft.any() else self.batch)
        batch = np.tile(self.batch, 2)
        drafted *= drafted_tokens * (shares @ batch) / max(float(shares @ drafted), 1e-12)
        return Mix(shares, batch, drafted, np.tile(self.context_tokens, 2))

    def at_batch(self, batch: float) -> Mix:
        """Every step with that batch, and each request as it is today."""
        scale = batch / self.batch
        scaled = {name: getattr(self, name) * scale for name in ("drafted", "context_tokens")}
        return replace(self, batch=self.batch * scale, **scaled)


def step_costs(steps: pd.DataFrame, has_draft_time: bool) -> pd.DataFrame:
    """Each step's load, its time without drafting in `ms`, and its `draft_ms`."""
    tokens = steps["tokens"].fillna(steps["batch"] + steps["drafted"]).astype(float)
    draft_ms = steps["draft_ns"].fillna(0).astype(float) / NS_PER_MS * has_draft_time
    cells = load_cells(steps)
    return pd.DataFrame(
        {
            "request": steps["batch"].astype(float),
            "token": tokens.clip(lower=steps["batch"]),
            "context_token": steps["context_tokens"].fillna(0).astype(float),
            "ms": steps["step_ns"] / NS_PER_MS - draft_ms,
            "draft_ms": draft_ms,
            "batch_cell": cells["batch"],
            "context_cell": cells["context"],
        }
    )


def by_load(costs: pd.DataFrame) -> pd.DataFrame:
    quarter_octaves = pd.Series(np.round(4 * np.log2(costs["token"])))
    has_draft = costs["token"] > costs["request"]
    return load_means(
        costs, [has_draft, costs["batch_cell"], costs["context_cell"], quarter_octaves]
    )


def possible_cliffs(loads: pd.DataFrame) -> Matrix:
    """Token counts between those seen, where another kernel or graph may take over."""
    levels = np.unique(np.round(4 * np.log2(loads["token"].to_numpy(float))))
    if len(levels) < 4:  # any three points fit a line with a cliff
        return np.zeros(0)
    between = 2 ** ((levels[1:] + levels[:-1]) / 8)
    return np.asarray(between[np.unique(np.linspace(0, len(between) - 1, MOST_CLIFFS).astype(int))])
