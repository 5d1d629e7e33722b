"""What the server would do without speculation: by a plain run, a given rate or its own steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis.measure.against_plain.likeness import (
    Difference,
    is_same_asked_load,
    setting_differences,
    why_unfit,
)
from specprof.analysis.measure.against_plain.speedup import (
    LikePlain,
    allowing_for_drift,
    match_plain,
    origin_of_times,
    pays,
    range_of_few,
)
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.measure.capacity import Capacity, capacity_without_plain
from specprof.analysis.measure.trial import Trial
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.builders.traces import as_plain
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.runs import every_run
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.analysis.resampling import FEWEST_GROUPS
from specprof.model.figure import Absent, Figure, Known
from specprof.model.reasons import Why
from specprof.recording.reader import Recording

GIVEN, DRAFT_FREE, TRIAL = "given", "draft-free steps", "trial"
DRIFTED_BELOW = 0.95  # plain steps, that a speculative one seems to cost
DEAREST_USUAL_STEP = 2.5  # likewise. Beyond it, a queue is the likelier reason for a loss


@dataclass(frozen=True)
class Baseline:
    """A step's cost is absent where the plain server ran, or may have run, other batches."""

    origin: str  # GIVEN, DRAFT_FREE, TRIAL, or the name of its source
    step_ms: Figure
    speedup: Known  # a given rate is taken to be exact
    break_even: Figure  # the tokens per step at which speculation neither gains nor loses
    without_collectives_ms: float | None = None
    capacity: Capacity | None = None  # where speculation lost some
    differences: tuple[Difference, ...] = ()  # its settings, and then the profiled server's
    ignores_context: bool = False
    unlike_waits: tuple[float, float] | None = None  # as in LikePlain

    @property
    def has_drifted(self) -> bool:
        """From the profiled run, so that the two do not compare."""
        return self.unlike_waits is not None or self.is_too_slow

    @property
    def is_too_slow(self) -> bool:
        """To be of this server at this load: its steps seem dearer than speculative ones."""
        is_of_other_run = self.origin not in (DRAFT_FREE, TRIAL)
        return is_of_other_run and (self.break_even.value or 1) < DRIFTED_BELOW


def observe_baseline(
    given: Recording | float | None, seen: Observations
) -> Observations | float | None:
    """Of several runs without speculation, the last that was sent the same load, or the last."""
    if not isinstance(given, Recording):
        return given
    runs = every_run(given)[::-1]
    runs.sort(key=lambda run: not is_same_asked_load(run.facts, seen.facts))
    observed = (observe(run, with_prefill=seen.timed.holds_prefill) for run in runs)
    plain = next((run for run in observed if not run.counts.speculating), None)
    plain = plain or observe(given, with_prefill=seen.timed.holds_prefill)
    if plain.facts.printed_tokens_per_s and not plain.counts.shows_drafts:
        return plain.facts.printed_tokens_per_s
    return as_plain(plain, seen) if plain.source.traces_every_step else plain


def needs_prefill(plain: Observations | float | None, seen: Observations) -> bool:
    """Whether only windows with prefill can be compared, as in the log of a short benchmark."""
    if not isinstance(plain, Observations) or not plain.timed.steps.empty:
        return False
    if seen.source.has_single_steps or seen.timed.holds_prefill:
        return False
    sides = (observe(side.recording, with_prefill=True) for side in (plain, seen))
    return all(side.timed.holds_prefill for side in sides)


def match_baseline(
    given: Observations | float | None, seen: Observations, trial: Trial | Absent | None = None
) -> LikePlain | Trial | float | Absent:
    """`given` is a server with speculation off, or its tok/s over all requests.

    It goes before a trial, whose length 0 still has the drafter's memory and its prefill.
    """
    if given is None and isinstance(trial, Trial) and not isinstance(trial.plain, Absent):
        return trial
    steps = seen.timed.steps
    if given is None and not seen.counts.speculating:
        return Absent(Why.SPECULATION_IS_OFF())
    if seen.facts.printed_tokens_per_s:
        return _only_rate(given, seen)
    if steps.empty or steps["delivered"].hasnans:
        return seen.lacking("tokens_per_s", seen.lacking("step_ms"))
    if given is None:
        has_drafts = (steps["drafted"] != 0).any()  # or the steps would be compared with themselves
        return match_plain(seen, seen) if has_drafts else seen.lacking("speedup")
    if not isinstance(given, Observations):
        return given
    reason = why_unfit(given, seen)
    return Absent(reason) if reason else match_plain(seen, given)


def _only_rate(given: Observations | float | None, seen: Observations) -> float | Absent:
    """For a text that gives its tok/s, and no steps to match."""
    if not isinstance(given, Observations):
        return seen.lacking("speedup") if given is None else given
    if reason := Why.BASELINE_SPECULATES() if given.counts.speculating else why_unfit(given, seen):
        return Absent(reason)
    return measure_budget(given).tokens_per_s.value or seen.lacking("speedup")


def choose_baseline(
    matched: LikePlain | Trial | float | Absent, seen: Observations, budget: Budget
) -> Baseline | Absent:
    """`seen` and its `budget` may be of a part of the steps that were matched."""
    if isinstance(matched, Absent):
        return matched
    if isinstance(matched, LikePlain):
        return _from_steps(matched, seen)
    if isinstance(matched, Trial):
        return _from_trial(matched)
    return _from_rate(matched, seen, budget)


def _from_trial(trial: Trial) -> Baseline | Absent:
    plain = trial.plain
    if isinstance(plain, Absent):
        return plain
    figures = (plain.step_ms, plain.speedup, plain.break_even)
    return Baseline(TRIAL, *figures, plain.without_collectives_ms)


def _from_rate(tokens_per_s: float, seen: Observations, budget: Budget) -> Baseline | Absent:
    """The rate is taken to be under this recording's traffic."""
    speedup = budget.tokens_per_s / tokens_per_s
    plain_ms = 1000 * budget.batch * budget.busy_replicas / tokens_per_s
    break_even = budget.step_ms / plain_ms
    if isinstance(speedup, Absent):
        return speedup
    if isinstance(break_even, Absent):
        return Baseline(GIVEN, plain_ms, speedup, break_even)
    if origin := origin_of_times(seen):
        speedup, break_even = (replace(f, estimated_from=origin) for f in (speedup, break_even))
    if seen.timed.blocks.count < FEWEST_GROUPS and speedup.value:
        steps = seen.timed.steps
        rates = (steps["delivered"] / steps["step_ns"]).astype(float)
        low, high = range_of_few(rates / (steps["delivered"].sum() / steps["step_ns"].sum()))
        speedup = seen.timed.fairly(speedup.within((speedup.value * low, speedup.value * high)))
    speedup = allowing_for_drift(speedup, break_even.value)
    if isinstance(budget.queued, Absent) or break_even.value < DRIFTED_BELOW:
        alone_ms = plain_ms.value if seen.facts.ranks == 1 else None
        return Baseline(GIVEN, plain_ms, speedup, break_even, alone_ms)
    is_capacity = pays(speedup) is False and break_even.value > DEAREST_USUAL_STEP
    capacity = capacity_without_plain(seen) if is_capacity else None
    untold = Absent(Why.GIVEN_AT_UNKNOWN_BATCH())
    return Baseline(GIVEN, untold, speedup, untold, capacity=capacity)


def _from_steps(like: LikePlain, seen: Observations) -> Baseline | Absent:
    plain, found = like.plain, like.speedup(seen.timed)
    if found is None and like.capacity:  # a plain server with more room seldom runs small batches
        found = like.speedup(seen.timed.only(seen.timed.steps["step"].isin(like.queued_steps)))
    if found is None and plain is not like.seen and plain.counts.speculating:
        return Absent(Why.BASELINE_SPECULATES())
    if found is None:
        return (
            seen.lacking("speedup") if plain is like.seen else Absent(Why.BASELINE_AT_OTHER_LOADS())
        )
    expected = plain.facts.traits.speculation_settings | seen.facts.traits.speculation_settings
    differences = (each for each in setting_differences(plain, seen) if each.name not in expected)
    knows_collectives = "collectives" in plain.timed.measured and plain.timed.has_rank_wait
    baseline = Baseline(
        DRAFT_FREE if like.stand_in else plain.source.name,
        Known(found.plain_ns / NS_PER_MS, origin_of_times(plain) or like.stand_in),
        found.figure,
        found.break_even,
        found.without_collectives_ns / NS_PER_MS if knows_collectives else None,
        like.capacity,
        tuple(differences),
        like.ignores_context,
        like.unlike_waits,
    )
    if not found.by_demand:
        return baseline
    other = Absent(Why.PLAIN_RAN_MORE())
    return replace(baseline, step_ms=other, break_even=other, without_collectives_ms=None)
