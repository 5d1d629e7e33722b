"""A recording of the self-test's server, against what the server says of itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple

import pandas as pd

from specprof.collectors.jobs.job import Job
from specprof.selftest.attached.experiment import (
    BURST_STEPS,
    Experiment,
    Method,
    Placement,
    StepStretch,
    run_experiment,
)
from specprof.selftest.results import SelfTestCheck, judged, noted

PHASES = ("draft", "verify", "sample")
IN_GRAPHS = ("draft", "verify")


class Tolerance(NamedTuple):
    share: float
    plus_ms: float


EVENTS = Tolerance(0.03, 0.05)  # events take a little time themselves
SPIN = Tolerance(0.03, 0.003)  # a kernel also starts and ends
TRACED_PHASE = Tolerance(0.15, 0.1)  # tracing widens the gaps between kernels
RANK_WAIT = Tolerance(0.1, 0.1)
# Calls in a row also pay for the gaps between them, and a late rank finds its peers' data waiting.
TRANSFER = Tolerance(0.5, 0.08)
LEAST_SHARE = 0.2  # of a true time, however wide its tolerance
MOST_OVERHEAD = {Method.EVENTS: 0.01, Method.CONTINUOUS: 0.02}
MOST_LASTING_SLOWDOWN = 0.01


def check_attached(method: Method, placement: Placement, job: Job) -> Iterator[SelfTestCheck]:
    return checks_of(run_experiment(job, method, placement))


def checks_of(experiment: Experiment) -> Iterator[SelfTestCheck]:
    yield _counts(experiment)
    if experiment.method is Method.EVENTS:
        yield _clock(experiment)
        yield from _event_times(experiment)
    else:
        yield _burst(experiment) if experiment.method is Method.BURST else _windows(experiment)
        if not experiment.recording.kernel_sums.empty:
            yield from _kernel_checks(experiment)
    if not experiment.placement.is_shared:
        yield from _overhead(experiment)


def _kernel_checks(experiment: Experiment) -> Iterator[SelfTestCheck]:
    placement = experiment.placement
    yield _spins(experiment)
    if placement.ranks > 1:
        yield _all_reduces(experiment)
    if not placement.is_shared:
        yield from _kernel_times(experiment)
    if placement.ranks > 1 and not placement.is_shared:
        yield from _link_times(experiment, placement.ranks)


def _counts(experiment: Experiment) -> SelfTestCheck:
    steps = experiment.recording.steps
    found = len(steps), int(steps["accepted"].sum())
    true = _steps(experiment), sum(each.accepted for each in experiment.during)
    detail = f"{found[0]} of {true[0]} steps, and {found[1]} of {true[1]} accepted tokens"
    return judged("counts", found == true, detail, found=found, true=true)


def _clock(experiment: Experiment) -> SelfTestCheck:
    times, steps = experiment.recording.step_times, _steps(experiment)
    is_right = (times["clock"] == "device") & (times["graph_mode"] == "full")
    is_right &= times["draft_replays"] == experiment.launches[0]["draft_replays"]
    found = int(is_right.sum())
    detail = f"{found} of {steps} steps have CUDA events, and their graph replays counted"
    detail = "; ".join([detail, *experiment.recording.facts.notices])
    return judged("clock", found == steps, detail, found=found, true=steps)


def _event_times(experiment: Experiment) -> Iterator[SelfTestCheck]:
    times = experiment.recording.step_times
    for phase in PHASES:
        yield _close(phase, times[f"{phase}_ns"], experiment.truth_ms[f"{phase}_ms"], EVENTS)
    step_ms = median(stretch.median_ms for stretch in experiment.during)
    yield _close("step", times["step_ns"], step_ms, EVENTS)


def _burst(experiment: Experiment) -> SelfTestCheck:
    facts, steps = experiment.recording.facts.burst, len(experiment.recording.traced_steps)
    detail = facts.get("problem") or f"{steps} of {BURST_STEPS} steps{_stall(facts)}"
    return judged("traced", steps == BURST_STEPS, detail, **facts)


def _windows(experiment: Experiment) -> SelfTestCheck:
    facts, steps = experiment.recording.facts.continuous, len(experiment.recording.traced_steps)
    windows, problem = facts.get("windows", 0), facts.get("problem")
    detail = f"{steps} steps in {windows} windows{_stall(facts)}"
    if "slowdown" in facts and not experiment.placement.is_shared:
        detail += f"; a traced step takes {facts['slowdown']:.3f} times as long"
    has_enough = steps > 0 and windows >= (1 if experiment.placement.is_shared else 2)
    return judged("traced", has_enough and not problem, problem or detail, **facts)


def _stall(facts: Mapping[str, Any]) -> str:
    return f", after a stall of {facts['stall_ms']:,.0f} ms" if "stall_ms" in facts else ""


def _spins(experiment: Experiment) -> SelfTestCheck:
    kernels = experiment.recording.kernels
    true = [each["spins"] for each in experiment.launches]
    wrong, steps = _miscounted(_spin_rows(kernels), kernels["step"], true)
    detail = f"each spin_kernel is in its phase and its graph in {steps - wrong} of {steps} steps"
    return judged("kernels", steps > 0 and not wrong, detail, steps=steps, wrong=wrong)


def _all_reduces(experiment: Experiment) -> SelfTestCheck:
    recording = experiment.recording
    calls = recording.traced_calls
    calls = calls[(calls["op"] == "all_reduce") & calls["phase"].isin(PHASES)]
    true = [each["all_reduces"] for each in experiment.launches]
    wrong, steps = _miscounted(calls, recording.traced_steps["step"], true)
    names = sorted({name.partition("(")[0] for name in calls["name"]})
    detail = f"each is found on all ranks in {steps - wrong} of {steps} steps"
    if names:
        detail += f", as {', '.join(names)}"
    return judged("all-reduces", not wrong, detail, steps=steps, wrong=wrong, names=names)


def _miscounted(
    rows: pd.DataFrame, steps: pd.Series, true: list[dict[str, int]]
) -> tuple[int, int]:
    """How many of the steps, and of how many, differ from each rank's true count by phase."""
    expected = {
        (rank, phase, phase in IN_GRAPHS): count
        for rank, counts in enumerate(true)
        for phase, count in counts.items()
    }
    right = {
        step
        for step, own in rows.groupby("step")
        if own.groupby(["rank", "phase", "in_graph"], observed=True).size().to_dict() == expected
    }
    return len(set(steps) - right), len(set(steps))


def _kernel_times(experiment: Experiment) -> Iterator[SelfTestCheck]:
    recording, truth_ms = experiment.recording, experiment.truth_ms
    spins, sums = _spin_rows(recording.kernels), recording.kernel_sums
    durations_ns = spins.loc[spins["phase"] == "draft", "duration_ns"]
    yield _close("one kernel", durations_ns, truth_ms["spin_ms"], SPIN)
    for phase in IN_GRAPHS:
        totals_ns = sums[sums["phase"] == phase].groupby("step")["total_ns"].sum()
        yield _close(phase, totals_ns, truth_ms[f"{phase}_ms"], TRACED_PHASE)


def _link_times(experiment: Experiment, ranks: int) -> Iterator[SelfTestCheck]:
    sums, truth_ms = experiment.recording.traced_sums, experiment.truth_ms
    sums = sums[(sums["phase"] == "verify") & (sums["op"] == "all_reduce")]
    by_step = sums.groupby("step")[["total_ns", "transfer_ns"]].sum()
    yield _close("transfer", by_step["transfer_ns"], truth_ms["transfer_ms"], TRANSFER)
    # Both are means over the ranks: one of them lags, and all the others wait for it.
    waits_ns = by_step["total_ns"] - by_step["transfer_ns"]
    yield _close("rank wait", waits_ns, truth_ms["lag_ms"] * (ranks - 1), RANK_WAIT)


def _overhead(experiment: Experiment) -> Iterator[SelfTestCheck]:
    plain_ms = _typical_ms(experiment.before)

    def slower(name: str, stretches: list[StepStretch], most: float | None) -> SelfTestCheck:
        step_ms = _typical_ms(stretches)
        figures = {"step_ms": step_ms, "plain_ms": plain_ms}
        detail = f"{step_ms / plain_ms - 1:+.1%} on a step of {plain_ms:.2f} ms"
        if most is None:
            return noted(name, detail, **figures)
        is_small = step_ms <= plain_ms * (1 + most)
        return judged(name, is_small, f"{detail} (at most {most:.0%})", **figures)

    is_burst = experiment.method is Method.BURST  # which warns that it may slow the server for good
    if not is_burst:
        yield slower("overhead", experiment.during, MOST_OVERHEAD[experiment.method])
        plain_us, host_us = (
            median(stretch.host_us for stretch in stretches)
            for stretches in (experiment.before, experiment.during)
        )
        detail = f"{host_us - plain_us:+,.0f} µs a step, which this server hides behind GPU work"
        yield noted("host time", detail, host_us=host_us, plain_us=plain_us)
    yield slower("detached", experiment.after, None if is_burst else MOST_LASTING_SLOWDOWN)


def _close(name: str, values_ns: pd.Series, true_ms: float, tolerance: Tolerance) -> SelfTestCheck:
    if values_ns.dropna().empty:
        return judged(name, False, "not measured", true_ms=true_ms)
    found_ms = float(values_ns.median()) / 1e6
    allowed_ms = tolerance.share * true_ms + tolerance.plus_ms
    low_ms, high_ms = max(true_ms - allowed_ms, LEAST_SHARE * true_ms), true_ms + allowed_ms
    detail = f"{found_ms:.3f} ms; truth {true_ms:.3f}, allowed {low_ms:.3f} to {high_ms:.3f}"
    figures = {"found_ms": found_ms, "true_ms": true_ms, "allowed_ms": (low_ms, high_ms)}
    return judged(name, low_ms <= found_ms <= high_ms, detail, **figures)


def _spin_rows(kernels: pd.DataFrame) -> pd.DataFrame:
    return kernels[kernels["name"].astype(str).str.contains("spin_kernel")]


def _steps(experiment: Experiment) -> int:
    return sum(stretch.steps for stretch in experiment.during)


def _typical_ms(stretches: list[StepStretch]) -> float:
    """Means count a cost that falls on a few steps, and their median leaves out a single stall."""
    return median(stretch.mean_ms for stretch in stretches)
