"""The first line: is speculation helping?"""

from __future__ import annotations

from specprof.analysis.diagnose.doubts import makes_no_difference, steps_with_tokens, times_longer
from specprof.analysis.diagnose.faults import NOT_WORKING, Fault
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.loads import AtLoad
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.explain.figures import in_prose
from specprof.explain.findings.drifted_baseline import sign_of_drift, what_drifted
from specprof.explain.names import named_batch, named_batches
from specprof.explain.reasons import as_sentence
from specprof.model.figure import Absent, Known

MAIN_LOAD_SHARE = 0.05  # of the time


def is_it_helping(report: Report) -> str:
    verdict, baseline = report.verdict, report.baseline
    if not report.acceptance.speculating:
        return "Speculation is off."
    if Fault.NOT_SPECULATING in verdict.faults:
        return "No. Speculation is set up, but it never drafted."
    if isinstance(baseline, Absent):
        return _without_baseline(report, baseline)
    if Fault.LOSES_AT_LOAD in verdict.faults:
        return _by_load(report.by_load)
    if steps_with_tokens(report.budget) < FEWEST_STEPS:
        return "Cannot tell yet: too few decode steps were timed."
    speed = f"{in_prose(baseline.speedup)}x the speed of plain decoding"
    if verdict.pays is None:
        return _undecided(report, baseline, speed)
    answer = "Yes" if verdict.pays else "No"
    it = "Once its cache is warm, it" if report.warm_up else "It"
    where = "under the same demand" if baseline.capacity else f"at {_loads(report)}"
    drift = f" That is rough: {what_drifted(baseline)}." if baseline.has_drifted else ""
    return f"{answer}. {it} gives {speed}{_likely(baseline.speedup)}, {where}.{drift}"


def _without_baseline(report: Report, baseline: Absent) -> str:
    tokens = report.acceptance.tokens_per_step
    if any(fault in NOT_WORKING for fault in report.verdict.faults):
        return f"No. A step gives {in_prose(tokens)} tokens, and plain decoding gives 1."
    if any(load.pays is not None for load in report.by_load):
        return f"{_by_load(report.by_load)} The other loads have no baseline."
    if isinstance(report.budget.tokens_per_s, Absent):
        return "Cannot tell: there is no tok/s to compare with plain decoding."
    return f"Cannot tell without plain decoding's speed. {as_sentence(baseline.reason)}"


def _by_load(loads: list[AtLoad]) -> str:
    """The best load that gains, and the smallest that loses."""
    gaining = [load for load in loads if load.pays]
    losing = [load for load in loads if load.pays is False]
    losing = [load for load in losing if load.loses] or losing
    first, *others = [*gaining[:1], *losing[:1]]
    speed = f"{in_prose(first.speedup)}x the speed of plain decoding at {named_batch(first.batch)}"
    if not others:
        return f"{'Yes' if first.pays else 'No'}, where it was compared: it gives {speed}."
    loss = f"{in_prose(others[0].speedup)}x at {named_batch(others[0].batch)}"
    return f"At some loads. It gives {speed}, but {loss}."


def _undecided(report: Report, baseline: Baseline, speed: str) -> str:
    speedup = baseline.speedup
    if baseline.has_drifted:
        return f"Cannot tell, because {what_drifted(baseline)}: {sign_of_drift(baseline)}."
    if makes_no_difference(speedup):
        return f"It makes no difference: it gives {speed}{_likely(speedup)}, at {_loads(report)}."
    so_far = "Once its cache is warm" if report.warm_up else "So far"
    low, high = speedup.interval or (1, 1)
    return (
        f"Cannot tell yet. {so_far} it gives {speed}, but that could be {low:.2f}x to {high:.2f}x. "
        f"To tell, {_how_much_more(report, speedup)}."
    )


def _how_much_more(report: Report, speedup: Known) -> str:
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
    main = [load for load in report.by_load if load.time_share.value >= MAIN_LOAD_SHARE]
    return named_batches(main[0].batch, main[-1].batch) if main else "today's load"
