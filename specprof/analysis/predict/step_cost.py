"""What a decode step costs, as a function of the tokens verified, the batch and the context."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.analysis.measure.against_plain.baseline import (
    GIVEN,
    Baseline,
    choose_baseline,
    match_baseline,
    observe_baseline,
)
from specprof.analysis.measure.against_plain.speedup import plain_steps
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, load_cells
from specprof.analysis.predict.fitting import DRIFT, Matrix, load_means, plausible_fits
from specprof.model.figure import Absent, Interval, Known, predicted, unless_absent
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

TINY = 1e-12
FIXED_WITHIN = 0.1  # of the step: a narrower range needs no further run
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


def step_costs(steps: pd.DataFrame, has_draft_time: bool) -> pd.DataFrame:
    """Each step's load, and its time without drafting in `ms`."""
    tokens = steps["tokens"].fillna(steps["batch"] + steps["drafted"]).astype(float)
    draft_ms = steps["draft_ns"].fillna(0).astype(float) / NS_PER_MS * has_draft_time
    cells = load_cells(steps)
    return pd.DataFrame(
        {
            "request": steps["batch"].astype(float),
            "token": tokens.clip(lower=steps["batch"]),
            "context_token": steps["context_tokens"].fillna(0).astype(float),
            "ms": steps["step_ns"] / NS_PER_MS - draft_ms,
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


class StepTime(NamedTuple):
    likeliest_ms: float
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class StepCost:
    """Every prediction scales what was measured, so at today's load it is the measured time."""

    fits: Matrix  # of the step without its drafting: a row of coefficients for each plausible fit
    cliffs: Matrix  # token counts, each with a coefficient after those of TERMS
    today: Mix
    draft_growth: Interval  # the share of proposing time that is in proportion to the draft length
    is_lookup: bool
    proposing_ms: float
    catch_up_ms: float
    rest_ms: float
    requests_at_once: float  # over all replicas
    drafted_tokens: float  # of one request, over steps with a draft and without
    with_draft: float  # the share of request steps

    def step_ms(self, drafted_tokens: float, with_draft: float, draft_length: float) -> StepTime:
        """At today's load. `draft_length` is a share of today's."""
        growth = self._growth(drafted_tokens, with_draft)
        proposing = [1 + share * (draft_length - 1) for share in self.draft_growth]
        steps_ms = np.add.outer(
            growth * (self.rest_ms + self.catch_up_ms), np.multiply(proposing, self.proposing_ms)
        )
        return StepTime(float(steps_ms[0].mean()), float(steps_ms.min()), float(steps_ms.max()))

    def lookup_step_ms(self, drafted_tokens: float, with_draft: float) -> Interval:
        """With a lookup for a drafter, which is taken to be free unless one was recorded."""
        growth = self._growth(drafted_tokens, with_draft)
        steps_ms = growth * self.rest_ms + self.proposing_ms * self.is_lookup
        return float(steps_ms.min()), float(steps_ms.max())

    @property
    def terms_ms(self) -> dict[str, tuple[Known, Known]]:
        """The range of each coefficient, and of those alone that the data can show."""
        anchored = self.fits * self.rest_ms / self._ms(self.today)[:, None]
        columns = [*anchored.T[: len(TERMS)], anchored[:, len(TERMS) :].sum(axis=1)]
        return {
            term: (predicted(float(ms.min())), predicted(float(ms.max())))
            for term, ms in zip([*TERMS, "cliff"], columns, strict=True)
            if ms.any() or term in ("fixed", "request", "token")
        }

    @property
    def batch(self) -> float:
        return self.today.mean_batch

    @property
    def open_question(self) -> Reason | None:
        """The run that would narrow the range, if that is wide."""
        other = self.drafted_tokens / 2 or 1.0
        _, low, high = self.step_ms(other, self.with_draft or 1, 1)
        return Why.NEEDS_OTHER_LOADS() if high - low > FIXED_WITHIN * high else None

    def _growth(self, drafted_tokens: float, with_draft: float) -> Matrix:
        """Of the time for a request's step."""
        then = self.today.drafting(self._steps_with_draft(with_draft), drafted_tokens)
        now = self.today.drafting(self.today.steps_with_draft, self.drafted_tokens)
        return self._ratio(then, now) * now.mean_batch / then.mean_batch

    def _steps_with_draft(self, with_draft: float) -> float:
        # Requests do not draft independently: today's steps show how many count as one.
        apart, seen = self.batch, self.today.steps_with_draft
        if with_draft == self.with_draft:
            return seen
        if 0 < self.with_draft < 1 and 0 < seen < 1 - TINY:
            apart = np.log1p(-seen) / np.log1p(-self.with_draft)
        return float(1 - (1 - min(with_draft, 1)) ** apart)

    def _ms(self, mix: Mix) -> Matrix:
        return np.asarray(self.fits @ (mix.shares @ mix.terms(self.cliffs)) + TINY)

    def _ratio(self, mix: Mix, other: Mix) -> Matrix:
        return self._ms(mix) / self._ms(other)


def fit_step_cost(
    recording: Recording, baseline: Recording | float | None = None
) -> StepCost | None:
    """For what needs no other part of a report."""
    seen = observe(recording)
    budget, plain = measure_budget(seen), observe_baseline(baseline, seen)
    against = choose_baseline(match_baseline(plain, seen), seen, budget)
    return unless_absent(step_cost(seen, budget, against, plain))


def step_cost(
    seen: Observations,
    budget: Budget,
    baseline: Baseline | Absent,
    plain: Observations | float | None,
) -> StepCost | Absent:
    """`plain` is what the baseline was made from."""
    facts, steps = seen.facts, seen.timed.steps
    step_ms, batch = budget.step_ms.value, budget.batch.value
    if step_ms is None or batch is None:
        return seen.lacking("step_ms" if step_ms is None else "batch")
    if steps["drafted"].hasnans:
        return Absent(Why.NEEDS_COUNTS())
    if not steps["request_steps"].sum():
        return Absent(Why.TOO_FEW_DRAFTS())
    drafting_ms = budget.phase_ms["draft"].value or 0.0
    costs = step_costs(steps, "draft" in seen.timed.measured)
    own = by_load(costs)
    frames = [own]
    if isinstance(plain, Observations) and plain.source.has_single_steps:
        without_drafts = plain_steps(plain.timed)
        frames += [by_load(step_costs(without_drafts, True))] if len(without_drafts) else []
    if isinstance(baseline, Baseline) and baseline.origin == GIVEN and baseline.step_ms.value:
        given_ms = baseline.step_ms.value
        given = {"token": costs["request"].mean(), "ms": given_ms, "steps": 1}
        frames.append(pd.DataFrame([{**costs.mean(), **given, "error": DRIFT * given_ms}]))
    loads = pd.concat(frames)
    cliffs = possible_cliffs(loads)
    terms = Mix.of(loads).terms(cliffs)
    if (speculating := terms[:, TERMS.index("speculating")]).all():
        speculating[:] = 0  # or a plain step could come out as free
    is_lookup = facts.traits.only_looks_up
    growth = (0.0, 0.0) if is_lookup else (0.0, 1.0)
    if facts.traits.drafts_token_by_token:
        growth = (1.0, 1.0)
    catch_up_ms = budget.catch_up_ms.value or 0.0
    return StepCost(
        fits=plausible_fits(loads, terms, len(cliffs)),
        cliffs=cliffs,
        today=Mix.of(own),
        draft_growth=growth,
        is_lookup=is_lookup,
        proposing_ms=drafting_ms - catch_up_ms,
        catch_up_ms=catch_up_ms,
        rest_ms=step_ms - drafting_ms,
        requests_at_once=batch * budget.busy_replicas,
        drafted_tokens=float(steps["drafted"].sum() / steps["request_steps"].sum()),
        with_draft=float(steps["drafts"].sum() / steps["request_steps"].sum()),
    )
