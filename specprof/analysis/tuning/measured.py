"""What each source measured, at each load that it saw for long enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from specprof.analysis.measure.acceptance import measure_acceptance
from specprof.analysis.measure.against_plain.baseline import choose_baseline, match_baseline
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.budget import measure_budget
from specprof.analysis.measure.trial import Trial, TrialPlain, measure_trial
from specprof.analysis.measure.warm_up import find_warm_up, once_warm
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.runs import every_run
from specprof.analysis.observe.timed import TimedSteps, batch_cells
from specprof.analysis.predict.lengths.from_today import baseline_runs
from specprof.analysis.predict.lengths.from_trial import trial_runs
from specprof.analysis.predict.lengths.observed import drafting_run, noise_of, plain_run
from specprof.analysis.predict.lengths.run import Run
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.tuning.same_server import check_same_server, run_name
from specprof.analysis.tuning.whole_run import whole_run
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Figure, Known, measured_or
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

LEAST_TIME_SHARE = 0.1  # less is a server on its way from one load to another


@dataclass(frozen=True)
class Measured:
    """One draft length at one load."""

    run: Run
    batch: float  # the concurrency where a client kept to one, and otherwise a step's mean
    is_concurrency: bool
    tokens_per_s: Known
    token_ms: Known  # that one request waits for a token, on average
    first_token_ms: Figure
    has_spread: bool  # so its noise is known
    kind: str  # of its source
    facts: Facts
    draft_free: tuple[float, float] | None = None  # such a step, as a share of a step; its noise


class LeftOut(NamedTuple):
    name: str
    reason: Reason


def measure_sources(recordings: Sequence[Recording]) -> tuple[list[Measured], list[LeftOut]]:
    runs = [run for recording in recordings for run in every_run(recording)]
    sources = [observe(run) for run in runs]
    # Times with prefill are compared only with others that have it.
    if any(seen.timed.holds_prefill for seen in sources):
        sources = [observe(run, with_prefill=True) for run in runs]
    found: list[Measured] = []
    used: list[Observations] = []
    left_out = []
    for seen in sources:
        parts = [*_by_load(seen), *_of_trial(seen)]
        if own := [part for part in parts if isinstance(part, Measured)]:
            check_same_server(seen, used)
            found, used = found + own, [*used, seen]
        else:
            reasons = (part.reason for part in parts if isinstance(part, Absent))
            left_out.append(LeftOut(run_name(seen), next(reasons, Why.TOO_FEW_STEPS_AT_ONE_LOAD())))
    return found, left_out


def _by_load(seen: Observations) -> Iterator[Measured | Absent]:
    facts, steps = seen.facts, seen.timed.steps
    if steps.empty or steps["delivered"].hasnans or "batch" in seen.absent:
        yield seen.lacking("step_ms" if steps.empty else "tokens_per_s", seen.lacking("batch"))
    elif concurrency := facts.client.get("concurrency"):
        found = _of_steps(seen, seen.timed)
        yield found if isinstance(found, Absent) else _with_prompts(found, seen, concurrency)
    elif not facts.asked_load.get("requests_per_s") and facts.asked_load.get("concurrency"):
        found = _of_steps(seen, seen.timed)
        asked = facts.asked_load
        concurrency = min(filter(None, (asked["concurrency"], asked.get("requests"))))
        yield found if isinstance(found, Absent) else _at_concurrency(found, concurrency)
    else:
        timed = once_warm(seen, find_warm_up(seen)).timed
        cells, step_ns = batch_cells(timed.steps), timed.steps["step_ns"]
        for cell, own_ns in step_ns.groupby(cells):
            if len(own_ns) >= FEWEST_STEPS and own_ns.sum() >= LEAST_TIME_SHARE * step_ns.sum():
                yield _of_steps(seen, timed.only(cells == cell))


def _of_trial(seen: Observations) -> Iterator[Measured]:
    trial = measure_trial(seen)
    if not isinstance(trial, Trial):
        return
    batch = trial.batch.value
    arms = trial_runs(trial, seen, measure_acceptance(seen))
    if not arms:
        return
    rates = [(run, arm.tokens_per_s) for arm, run in arms]
    plain = trial.plain
    if isinstance(plain, TrialPlain) and (not plain.speedup.bound or pays(plain.speedup) is False):
        run = Run(0, plain.step_ms.value, step_noise=noise_of(trial.arms[0].step_ms))
        rates.append((run, 1000 * batch / plain.step_ms))
    for run, rate in rates:
        if isinstance(rate, Known):
            no_client = Absent(Why.ONLY_TUNE_HAS_A_CLIENT())
            token_ms, has_spread = 1000 * batch / rate, bool(run.step_noise)
            yield Measured(
                run, batch, False, rate, token_ms, no_client, has_spread, "trial", seen.facts
            )


def _of_steps(seen: Observations, timed: TimedSteps) -> Measured | Absent:
    facts, steps = seen.facts, timed.steps
    k = facts.client.get("draft_length", seen.counts.draft_depth if seen.counts.speculating else 0)
    run = plain_run(timed) if k == 0 else drafting_run(seen, timed, measure_acceptance(seen), k)
    if isinstance(run, Absent):
        return run
    if not steps["delivered"].sum():
        return Absent(Why.NO_COUNTS())
    batch = float(steps["request_steps"].mean())
    rate = seen.known(
        "tokens_per_s", float(steps["delivered"].sum() / steps["step_ns"].sum()) * 1e9
    )
    return Measured(
        run,
        batch,
        is_concurrency=False,
        tokens_per_s=rate,
        token_ms=1000 * batch / rate,
        first_token_ms=measured_or(
            facts.client.get("first_token_ms"), Why.ONLY_TUNE_HAS_A_CLIENT()
        ),
        has_spread=timed.blocks.shows_spread,
        kind="run" if facts.client else seen.source.name,
        facts=facts,
        draft_free=_draft_free(replace(seen, timed=timed), run) if k else None,
    )


def _draft_free(seen: Observations, run: Run) -> tuple[float, float] | None:
    baseline = choose_baseline(match_baseline(None, seen), seen, measure_budget(seen))
    plain = next(iter(baseline_runs(seen, baseline, None, run)), None)
    return None if plain is None else (plain.step_ms / run.step_ms, plain.step_noise)


def _with_prompts(decoding: Measured, seen: Observations, concurrency: int) -> Measured:
    """A run that `tune` made is one load from end to end, as its client saw it."""
    whole = whole_run(seen)
    if whole is not None:
        token_ms = decoding.token_ms if whole.token_ms is None else whole.token_ms
        decoding = replace(decoding, tokens_per_s=whole.tokens_per_s, token_ms=token_ms)
    return _at_concurrency(decoding, concurrency)


def _at_concurrency(found: Measured, concurrency: int) -> Measured:
    """Whatever else kept the requests waiting counts towards the cost of a step."""
    step_ms = 1000 * concurrency * found.run.tokens_per_step / found.tokens_per_s.value
    run = replace(found.run, step_ms=step_ms)
    return replace(found, run=run, batch=concurrency, is_concurrency=True)
