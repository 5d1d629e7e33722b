"""Other draft lengths for one source, at its own load and against its own figures."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.against_plain.baseline import DRAFT_FREE, TRIAL, Baseline
from specprof.analysis.measure.against_plain.speedup import pays, plain_steps
from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.trial import Trial
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.lengths.forecast import WORTH_A_RUN, Forecast, forecast, summary
from specprof.analysis.predict.lengths.from_trial import trial_runs
from specprof.analysis.predict.lengths.observed import drafting_run, plain_run, server_of
from specprof.analysis.predict.lengths.run import Run
from specprof.analysis.references import FEWEST_STEPS
from specprof.model.figure import Absent, Known, derived, predicted
from specprof.model.reasons import Reason, Why


@dataclass(frozen=True)
class DraftLength:
    """Except at today's length, these are estimates, and an interval is the forecast's range."""

    k: int
    gain: Known  # over today's length
    tokens_per_s: Known
    tokens_per_step: Known
    step_ms: Known


@dataclass(frozen=True)
class DraftLengths:
    rows: list[DraftLength]  # by rising length, from 1
    todays_k: int
    best_k: int
    has_plain_step: bool  # without which the cost of a draft token is only that of most servers
    terms_ms: dict[str, tuple[Known, Known]]  # the range of each term of a step's cost
    to_narrow: Reason | None  # the run that would most reduce the doubt

    @property
    def today(self) -> DraftLength:
        return next(row for row in self.rows if row.k == self.todays_k)

    @property
    def best(self) -> DraftLength:
        return next(row for row in self.rows if row.k == self.best_k)


def draft_lengths(
    seen: Observations,
    budget: Budget,
    acceptance: Acceptance,
    baseline: Baseline | Absent,
    plain: Observations | None,
    trial: Trial | Absent | None,
) -> DraftLengths | Absent:
    """`plain` is the baseline's own recording, if it has one."""
    if not acceptance.speculating:
        return Absent(Why.SPECULATION_IS_OFF())
    run = drafting_run(seen, seen.timed, acceptance, acceptance.draft_depth)
    if isinstance(run, Absent):
        return run
    if budget.steps < FEWEST_STEPS or budget.tokens_per_s.value == 0:
        return Absent(Why.TOO_FEW_DRAFTS())
    rate, tokens, step_ms = budget.tokens_per_s, acceptance.tokens_per_step, budget.step_ms
    if isinstance(rate, Absent) or isinstance(tokens, Absent) or isinstance(step_ms, Absent):
        return seen.lacking("tokens_per_s", rate, tokens, step_ms)
    today = DraftLength(run.k, derived(1.0, rate), rate, tokens, step_ms)
    arms = (
        [run for _, run in trial_runs(trial, seen, acceptance)] if isinstance(trial, Trial) else []
    )
    runs = arms if arms and arms[-1].k == run.k else [run]
    runs = [*baseline_runs(seen, baseline, plain, runs[-1]), *runs]
    found = forecast(runs, server_of(seen.facts, budget.batch.value or 1))
    rows = {k: today if k == run.k else _predicted(found, k, today) for k in found.lengths[1:]}
    return DraftLengths(
        list(rows.values()),
        run.k,
        found.best(list(rows)),
        0 in found.ran,
        {name: _ends(summary(ms)) for name, ms in found.cost.terms_ms().items()},
        _to_narrow(found),
    )


def baseline_runs(
    seen: Observations, baseline: Baseline | Absent, plain: Observations | None, own: Run
) -> list[Run]:
    """The plain step at the load of `own`, the server's own length, unless it is in doubt."""
    if isinstance(baseline, Absent) or baseline.has_drifted or not baseline.break_even.value:
        return []
    if baseline.speedup.bound and pays(baseline.speedup) is not False:
        return []  # a plain step that is too slow would make drafts look cheap
    run = Run(0, own.step_ms / baseline.break_even.value)
    if baseline.origin == TRIAL:
        return [replace(run, step_noise=own.step_noise)] if baseline.speedup.interval else []
    source = seen if baseline.origin == DRAFT_FREE else plain
    if source is None or (steps := plain_steps(source.timed)).empty:
        return [run]
    timed = source.timed.only(source.timed.steps["step"].isin(steps["step"]))
    return [replace(run, step_noise=plain_run(timed).step_noise)]


def _predicted(found: Forecast, k: int, today: DraftLength) -> DraftLength:
    gain = found.gain(k, over=today.k)
    both = found.tokens_per_step[:, [found.lengths.index(k), found.lengths.index(today.k)]]
    more_tokens = summary(both[:, 0] / both[:, 1]).value
    return DraftLength(
        k,
        gain,
        tokens_per_s=gain * today.tokens_per_s.value,
        tokens_per_step=predicted(min(max(more_tokens * today.tokens_per_step.value, 1), k + 1)),
        step_ms=predicted(today.step_ms.value * more_tokens / gain.value),
    )


def _ends(figure: Known) -> tuple[Known, Known]:
    low, high = figure.interval or (figure.value, figure.value)
    return predicted(low), predicted(high)


def _to_narrow(found: Forecast) -> Reason | None:
    if 0 not in found.ran:
        return Why.NEEDS_PLAIN_RUN()
    k, gain = found.most_telling(found.lengths[1:], found.ran) or (0, 0)
    return Why.NEEDS_RUN_AT_LENGTH(k) if gain >= WORTH_A_RUN else None
