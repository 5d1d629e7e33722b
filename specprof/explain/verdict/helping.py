"""The first line: is speculation helping?"""

from __future__ import annotations

from specprof.analysis.diagnose.doubts import makes_no_difference, steps_with_tokens, times_longer
from specprof.analysis.diagnose.faults import NOT_WORKING, Fault
from specprof.analysis.measure.against_plain.baseline import TRIAL, Baseline
from specprof.analysis.measure.against_plain.break_even import BreakEven
from specprof.analysis.measure.against_plain.loads import AtLoad
from specprof.analysis.measure.trial import Trial
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.explain.figures import in_prose
from specprof.explain.findings.drifted_baseline import sign_of_drift, what_drifted
from specprof.explain.names import named_batch, named_batches
from specprof.explain.reasons import as_sentence
from specprof.explain.trial import longer_trial, why_no_proof
from specprof.model.figure import Absent, Bound, Figure, Known
from specprof.model.reasons import Why

MAIN_LOAD_SHARE = 0.05  # of the time


def is_it_helping(report: Report) -> str:
    verdict, baseline = report.verdict, report.baseline
    if not report.acceptance.speculating:
        return "Speculation is off."
    if Fault.NOT_SPECULATING in verdict.faults:
        return "No. Speculation is set up, but it never drafted."
    if Fault.LOSES_AT_LOAD in verdict.faults:
        return _at_some_loads(report.by_load)
    if isinstance(baseline, Absent):
        return _without_baseline(report, baseline)
    speed = f"{in_prose(baseline.speedup)}x the speed of plain decoding"
    if report.facts.printed_tokens_per_s:
        return f"It gives {speed}, if both had the same load. The text does not show its load."
    if steps_with_tokens(report.budget) < FEWEST_STEPS:
        return "Cannot tell yet: too few decode steps were timed."
    if verdict.pays is None:
        return _undecided(report, baseline, speed)
    answer = "Yes" if verdict.pays else "No"
    it = "Once its cache is warm, it" if report.warm_up and not _trial_behind(report) else "It"
    where = "under the same demand" if baseline.capacity else f"at {_loads(report)}"
    drift = f" That is rough: {what_drifted(baseline)}." if baseline.has_drifted else ""
    return f"{answer}. {it} gives {speed}{_likely(baseline.speedup)}, {where}.{drift}"


def _without_baseline(report: Report, baseline: Absent) -> str:
    tokens = report.acceptance.tokens_per_step
    if any(fault in NOT_WORKING for fault in report.verdict.faults):
        return f"No. A step gives {in_prose(tokens)} tokens, and plain decoding gives 1."
    is_given = baseline.reason.code is Why.BASELINE_AT_OTHER_LOADS
    decided = [load for load in report.by_load if is_given and load.pays is not None]
    if main := max(decided, key=lambda load: load.time_share.value, default=None):
        return f"Cannot tell, as the baseline lacks the main loads. It gives {_speed_at(main)}."
    if report.break_even_alone is not None:
        return _without_tokens(report.break_even_alone, report.budget.step_ms)
    if isinstance(rate := report.budget.tokens_per_s, Absent):
        return f"Cannot tell without its tok/s. {as_sentence(rate.reason)}"
    if baseline.reason.code in (
        Why.NEEDS_BASELINE,
        Why.NEEDS_BASELINE_LOG,
        Why.NEEDS_BASELINE_RESULT,
    ):
        return f"Cannot tell without plain decoding's speed. {as_sentence(baseline.reason)}"
    return f"Cannot tell. {as_sentence(baseline.reason)}"


def _without_tokens(found: BreakEven | Absent, step_ms: Figure) -> str:
    if isinstance(found, Absent):
        return f"Cannot tell. {as_sentence(found.reason)}"
    rough = "" if found.tokens.interval else " That rests on too few steps for an interval."
    return (
        f"Only if a step gives over {in_prose(found.tokens)} tokens{_likely(found.tokens)}, and "
        f"a trace does not count them. A step takes {in_prose(step_ms)} ms, and a plain one "
        f"{in_prose(found.step_ms)} ms.{rough}"
    )


def _speed_at(load: AtLoad) -> str:
    return f"{in_prose(load.speedup)}x the speed of plain decoding at {named_batch(load.batch)}"


def _at_some_loads(loads: list[AtLoad]) -> str:
    """The smallest load that gains, and the smallest that loses."""
    losing = next(load for load in loads if load.loses)
    if (gaining := next((load for load in loads if load.pays), None)) is None:
        return f"Not at every load. It gives {_speed_at(losing)}, and no sure gain at the others."
    loss = f"{in_prose(losing.speedup)}x at {named_batch(losing.batch)}"
    return f"At some loads. It gives {_speed_at(gaining)}, but {loss}."


def _undecided(report: Report, baseline: Baseline, speed: str) -> str:
    speedup = baseline.speedup
    if baseline.has_drifted:
        return f"Cannot tell, because {what_drifted(baseline)}: {sign_of_drift(baseline)}."
    if (trial := _trial_behind(report)) and speedup.bound is Bound.AT_MOST:
        return why_no_proof(trial, speedup)
    if trial and speedup.interval is None:
        return f"Cannot tell from so short a trial. To tell, {longer_trial(trial, speedup)}."
    if makes_no_difference(speedup):
        return f"It makes no difference: it gives {speed}{_likely(speedup)}, at {_loads(report)}."
    so_far = "Once its cache is warm" if report.warm_up else "So far"
    low, high = speedup.interval or (1, 1)
    return (
        f"Cannot tell yet. {so_far} it gives {speed}, but that could be {low:.2f}x to {high:.2f}x. "
        f"To tell, {_how_much_more(report, speedup)}."
    )


def _trial_behind(report: Report) -> Trial | None:
    """The one that the speed-up comes from."""
    is_origin = isinstance(report.baseline, Baseline) and report.baseline.origin == TRIAL
    return report.trial if is_origin and isinstance(report.trial, Trial) else None


def _how_much_more(report: Report, speedup: Known) -> str:
    if trial := _trial_behind(report):
        return longer_trial(trial, speedup)
    times = times_longer(speedup)
    factor = "twice" if times == 2 else f"{times:,} times"
    if not report.source.has_single_steps:
        return f"it takes about {factor} as much data"
    seconds = times * report.budget.steps * (report.budget.step_ms.value or 0) / 1000
    length = f"{seconds / 60:,.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
    return f"record about {factor} as long ({length})"


def _likely(speedup: Known) -> str:
    low, high = (f"{end:.2f}" for end in speedup.interval or (1, 1))
    return "" if low == high else f" (likely {low} to {high})"


def _loads(report: Report) -> str:
    if trial := _trial_behind(report):
        return f"a mean batch of {trial.batch.value:.1f}"
    main = [load for load in report.by_load if load.time_share.value >= MAIN_LOAD_SHARE]
    main = [load for load in main if isinstance(load.speedup, Known)] or main
    return named_batches(main[0].batch, main[-1].batch) if main else "today's load"
