"""What a decode step costs, as a function of the tokens verified, the batch and the context."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.analysis.acceptance import measure_acceptance
from specprof.analysis.baseline import Baseline, choose_baseline, plain_steps
from specprof.analysis.budget import Budget, measure_budget
from specprof.analysis.cost_fit import DRIFT, Matrix, load_means, plausible_fits
from specprof.analysis.estimates import timed_with_collectives
from specprof.analysis.lookup_traits import only_looks_up
from specprof.analysis.resampling import Interval
from specprof.analysis.timed import NS_PER_MS, Timed, load_cells, timed_decode_steps
from specprof.recording.facts import Facts
from specprof.recording.reader import Recording

# `speculating` is what a step pays for having any draft, such as another attention kernel.
TERMS = ["fixed", "speculating", "request", "token", "context_token"]
DRAFT_TERMS = ["fixed", "request"]
ONE_PASS_A_POSITION = re.compile(
    r"(draft-)?(draft_model|simple|standalone|assistant|eagle3?|nextn|\w*mtp)|draft"
)
FIXED_WITHIN = 0.1  # of the step: a narrower range needs no further run
NEEDS_OTHER_LENGTHS = (
    "a recording under two or more concurrencies, with a baseline recording of the same, would "
    "fix the cost of a verified token"
)


class StepTime(NamedTuple):
    likeliest_ms: float
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class StepCost:
    """Every prediction scales what was measured, so at today's load it is the measured time."""

    fits: Matrix  # of the step without its drafting: a row of TERMS for each plausible fit
    draft_fits: Matrix  # likewise, of DRAFT_TERMS
    draft_growth: Interval  # the share of proposing time that is in proportion to the draft length
    is_lookup: bool
    proposing_ms: float
    catch_up_ms: float
    rest_ms: float
    batch: float
    largest_batch: int  # in the recording or the baseline
    requests_at_once: float  # over all replicas
    context_tokens: float  # of one request
    drafted_tokens: float  # of one request, over steps with a draft and without
    with_draft: float  # the share of request steps
    steps_with_draft: float  # the share of steps, in any of their requests

    def step_ms(self, drafted_tokens: float, with_draft: float, draft_length: float) -> StepTime:
        """At today's load. `draft_length` is a share of today's."""
        growth = self._growth(self.batch, drafted_tokens, with_draft)
        proposing = [1 + share * (draft_length - 1) for share in self.draft_growth]
        steps_ms = np.add.outer(
            growth * (self.rest_ms + self.catch_up_ms), np.multiply(proposing, self.proposing_ms)
        )
        return StepTime(float(steps_ms[0].mean()), float(steps_ms.min()), float(steps_ms.max()))

    def lookup_step_ms(self, drafted_tokens: float, with_draft: float) -> Interval:
        """With a lookup for a drafter, which is taken to be free unless one was recorded."""
        growth = self._growth(self.batch, drafted_tokens, with_draft)
        steps_ms = growth * self.rest_ms + self.proposing_ms * self.is_lookup
        return float(steps_ms.min()), float(steps_ms.max())

    def break_even_growth(self, batch: float) -> Interval:
        """T/T0 at that batch size, as a multiple of today's."""
        rest_ms = self._growth(batch, self.drafted_tokens, self.with_draft) * self.rest_ms
        drafting = _ratio(self.draft_fits, [1, batch], [1, self.batch])
        drafting_ms = drafting * (self.proposing_ms + self.catch_up_ms)
        plain = _ratio(self.fits, self._terms(batch, 0, 0), self._terms(self.batch, 0, 0))
        today_ms = self.rest_ms + self.proposing_ms + self.catch_up_ms
        growth = np.add.outer(drafting_ms, rest_ms) / today_ms / plain
        return float(growth.min()), float(growth.max())

    @property
    def terms_ms(self) -> dict[str, Interval]:
        """The range of each coefficient, and of those alone that the data can show."""
        lows, highs = self._anchored.min(axis=0), self._anchored.max(axis=0)
        shown = {
            "speculating": highs[TERMS.index("speculating")],
            "context_token": self.context_tokens,
        }
        return {
            term: (float(low), float(high))
            for term, low, high in zip(TERMS, lows, highs, strict=True)
            if shown.get(term, True)
        }

    @property
    def open_question(self) -> str | None:
        """The run that would narrow the range, if that is wide."""
        other = self.drafted_tokens / 2 or 1.0
        _, low, high = self.step_ms(other, self.with_draft, 1)
        return NEEDS_OTHER_LENGTHS if high - low > FIXED_WITHIN * high else None

    @property
    def _today(self) -> list[float]:
        return self._terms(self.batch, self.drafted_tokens, self.with_draft)

    @property
    def _anchored(self) -> Matrix:
        return self.fits * self.rest_ms / np.maximum(self.fits @ self._today, 1e-12)[:, None]

    def _growth(self, batch: float, drafted_tokens: float, with_draft: float) -> Matrix:
        return _ratio(self.fits, self._terms(batch, drafted_tokens, with_draft), self._today)

    def _terms(self, batch: float, drafted_tokens: float, with_draft: float) -> list[float]:
        # Requests do not draft independently: today's steps show how many count as one.
        apart = batch
        if 0 < self.with_draft < 1 and 0 < self.steps_with_draft < 1:
            apart *= np.log1p(-self.steps_with_draft) / np.log1p(-self.with_draft) / self.batch
        speculating = 1 - (1 - min(with_draft, 1)) ** apart
        return [1, speculating, batch, batch * (1 + drafted_tokens), batch * self.context_tokens]


def _ratio(fits: Matrix, terms: list[float], today: list[float]) -> Matrix:
    return np.asarray((fits @ terms + 1e-12) / (fits @ today + 1e-12))


def fit_step_cost(
    recording: Recording, baseline: Recording | float | None = None
) -> StepCost | None:
    timed = timed_with_collectives(recording)
    budget = measure_budget(timed)
    if budget is None:
        return None
    speculating = measure_acceptance(recording).speculating
    plain = choose_baseline(baseline, recording, timed, budget, speculating)
    plain_timed = timed_decode_steps(baseline) if isinstance(baseline, Recording) else None
    return step_cost(recording.facts, timed, budget, plain, plain_timed)


def step_cost(
    facts: Facts, timed: Timed, budget: Budget, baseline: Baseline | None, plain: Timed | None
) -> StepCost | None:
    """`plain` is the baseline's own steps, where it is a recording. None without counts."""
    steps = timed.steps
    if steps["drafted"].hasnans or not steps["request_steps"].sum():
        return None
    drafting_ms = budget.phase_ms["draft"] or 0.0
    own = _costs(steps, "draft" in timed.measured)
    frames = [own] if plain is None else [own, _costs(plain_steps(plain), True)]
    loads = [load_means(f[[*TERMS, "ms"]], _load_keys(f)) for f in frames if len(f)]
    today = own.mean()
    if baseline is not None and baseline.origin == "given":
        given = {"speculating": 0, "token": today["request"], "ms": baseline.step_ms}
        loads.append(pd.DataFrame([{**today, **given, "error": DRIFT * baseline.step_ms}]))
    all_loads = pd.concat(loads)
    if all_loads["speculating"].min() > 0:  # or a plain step could come out as free
        all_loads["speculating"] = 0
    draft_loads = load_means(own[DRAFT_TERMS].assign(ms=own["draft_ms"]), [own["batch_cell"]])
    is_lookup = only_looks_up(facts)
    growth = (0.0, 0.0) if is_lookup else (0.0, 1.0)
    if ONE_PASS_A_POSITION.fullmatch(facts.method or ""):
        growth = (1.0, 1.0)
    catch_up_ms = budget.catch_up_ms or 0.0
    return StepCost(
        fits=plausible_fits(all_loads, TERMS),
        draft_fits=plausible_fits(draft_loads, DRAFT_TERMS),
        draft_growth=growth,
        is_lookup=is_lookup,
        proposing_ms=drafting_ms - catch_up_ms,
        catch_up_ms=catch_up_ms,
        rest_ms=budget.step_ms - drafting_ms,
        batch=float(today["request"]),
        largest_batch=round(all_loads["request"].max()),
        requests_at_once=budget.batch * budget.busy_replicas,
        context_tokens=float(today["context_token"] / today["request"]),
        drafted_tokens=float(steps["drafted"].sum() / steps["request_steps"].sum()),
        with_draft=float(steps["drafts"].sum() / steps["request_steps"].sum()),
        steps_with_draft=float(today["speculating"]),
    )


def _costs(steps: pd.DataFrame, has_draft_time: bool) -> pd.DataFrame:
    tokens = steps["tokens"].fillna(steps["batch"] + steps["drafted"]).astype(float)
    draft_ms = steps["draft_ns"].fillna(0).astype(float) / NS_PER_MS * has_draft_time
    cells = load_cells(steps)
    return pd.DataFrame(
        {
            "fixed": 1.0,
            "speculating": (tokens > steps["batch"]).astype(float),
            "request": steps["batch"].astype(float),
            "token": tokens.clip(lower=steps["batch"]),
            "context_token": steps["context_tokens"].fillna(0).astype(float),
            "ms": steps["step_ns"] / NS_PER_MS - draft_ms,
            "draft_ms": draft_ms,
            "batch_cell": cells["batch"],
            "context_cell": cells["context"],
        }
    )


def _load_keys(costs: pd.DataFrame) -> list[pd.Series]:
    quarter_octaves = pd.Series(np.round(4 * np.log2(costs["token"])))
    return [costs["speculating"], costs["batch_cell"], costs["context_cell"], quarter_octaves]
