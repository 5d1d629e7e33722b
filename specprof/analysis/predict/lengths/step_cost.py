"""What a step costs without its drafting, by the draft tokens that it verifies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specprof.analysis.arrays import Floats
from specprof.analysis.predict.lengths.curve import Curve, Points
from specprof.analysis.predict.lengths.priors import Priors
from specprof.analysis.predict.lengths.run import Run, Server

# What one more draft token for each request costs, in plain steps. A plain run decides this.
TOKEN_COSTS = np.geomspace(0.001, 4, 160)
# Without one, a median and a spread of the logarithm do.
WITH_DRAFTING, VERIFYING_ALONE, ON_CPU = (0.12, 1.0), (0.06, 1.4), (0.15, 1.5)
# A fixed cost is mostly next to nothing, and now and then most of the cost. So it has Cauchy's long
# tail, here at the hyperbolic sines of these.
FIXED_TAILS = np.linspace(-1.6, 6.4, 41)
# In the costs of one position. A GPU may verify its first tokens almost for free.
LEAST_FIXED, MOST_USUAL_FIXED = -0.8, 0.5
USUAL_STEEPNESS, LEAST_STEEPNESS = 0.25, 0.1
SEED = 2


@dataclass(frozen=True)
class StepCost:
    """A plain step, a fixed cost for having any draft, and a cost for each draft token.

    Where drafting was not timed in every run, it is part of those costs.
    """

    runs: Sequence[Run]
    server: Server
    priors: Priors

    @cached_property
    def has_drafting_apart(self) -> bool:
        return all(run.drafting_ms is not None for run in self.runs if run.k)

    def draws_ms(self, drafted: Floats, with_draft: Floats) -> Floats:
        """`drafted` tokens are a mean over request steps, and `with_draft` is a share of those."""
        return self._unit_ms * self._curve.draws(self._points(drafted, with_draft), SEED)[0]

    def terms_ms(self) -> dict[str, Floats]:
        """Draws of each. `token` is one token of the whole batch."""
        plain, shapes = self._curve.draws(self._points(np.zeros(1), np.zeros(1)), SEED)
        plain_ms = self._unit_ms * plain[:, 0]
        fixed_ms, token_ms = (np.maximum(term[shapes], 0) * plain_ms for term in self._terms)
        return {"fixed": plain_ms, "speculating": fixed_ms, "token": token_ms / self.server.batch}

    @cached_property
    def _curve(self) -> Curve:
        seen = [(r.drafted, r.with_draft * bool(r.k), r.step_noise) for r in self.runs]
        drafted, with_draft, noises = np.array(seen, float).T
        return Curve(
            self._log_weights,
            self._points(drafted, with_draft),
            np.log([self._rest_ms(run) / self._unit_ms for run in self.runs]),
            noises,
            self.priors.step_roughness * self._steepness,
            has_free_level=True,
        )

    @property
    def _unit_ms(self) -> float:
        return min(map(self._rest_ms, self.runs))

    def _rest_ms(self, run: Run) -> float:
        drafting_ms = (run.drafting_ms or 0) * self.has_drafting_apart
        return max(run.step_ms - drafting_ms, run.step_ms / 1000)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        """Each shape's fixed cost and cost of a token, in plain steps."""
        # The prior is of whole positions, so it counts the drafting that was taken out.
        apart = [(r.step_ms / self._rest_ms(r) - 1) / r.k for r in self.runs if r.k]
        positions = TOKEN_COSTS + (0 if self.server.only_looks_up else min(apart, default=0))
        usual = np.minimum(self.priors.fixed_cost, MOST_USUAL_FIXED * positions)
        off_usual = np.outer(self.priors.fixed_spread * positions, np.sinh(FIXED_TAILS))
        tokens = TOKEN_COSTS.repeat(len(FIXED_TAILS))
        return np.maximum((usual[:, None] + off_usual).ravel(), LEAST_FIXED * tokens), tokens

    @property
    def _log_weights(self) -> Floats:
        by_fixed = np.tile(-np.log(np.cosh(FIXED_TAILS)), len(TOKEN_COSTS))
        if len(self.runs) > 1 and any(not run.k for run in self.runs):
            return by_fixed
        is_verifying = self.has_drafting_apart or self.server.only_looks_up
        usual = VERIFYING_ALONE if is_verifying else WITH_DRAFTING
        median, spread = ON_CPU if self.server.is_cpu else usual
        return np.asarray(by_fixed - (np.log(self._terms[1] / median) / spread) ** 2 / 2)

    @property
    def _steepness(self) -> float:
        """The power of 1 + length by which a step grows. A steep one strays further from a line."""
        plain = next((run for run in self.runs if not run.k), None)
        longest = max(self.runs, key=lambda run: run.drafted)
        if plain is None or not longest.drafted:
            return USUAL_STEEPNESS
        power = np.log(self._rest_ms(longest) / plain.step_ms) / np.log1p(max(longest.drafted, 1))
        return max(float(power), LEAST_STEEPNESS)

    def _points(self, drafted: Floats, with_draft: Floats) -> Points:
        fixed, token = self._terms
        any_draft = 1 - (1 - np.clip(with_draft, 0, 1)) ** max(self.server.batch, 1)
        extra = np.outer(fixed, any_draft) + np.outer(token, drafted)
        return Points(drafted, np.log1p(np.maximum(extra, 0)))
