"""Observations from a profiler's traces: single steps, each with its kernels, and no counts."""

from __future__ import annotations

from dataclasses import replace

from specprof.analysis.observe.builders.steps import of_single_steps, timed_decode_steps
from specprof.analysis.observe.estimates import COMPUTE, clipped
from specprof.analysis.observe.observations import Observations, SourceKind, stated
from specprof.analysis.observe.timed import TimedSteps, Tracing, exposed
from specprof.analysis.observe.traced_steps import idle_assumption, kernel_times
from specprof.model.figure import Absent
from specprof.model.reasons import Why
from specprof.recording.reader import Recording

TRACES = SourceKind(
    "traces", has_single_steps=True, states_everything=False, traces_every_step=True
)


def observe_traces(recording: Recording) -> Observations:
    facts, sums, said = recording.facts, recording.traced_sums, stated(recording.facts.absent)
    timed = replace(timed_decode_steps(recording, sums, are_traced=True), may_be_few=True)
    if "prefill_share" in said:
        timed = replace(timed, prefill_share=Absent(said["prefill_share"]))
    if len(timed.steps):
        timed = _with_own_kernels(recording, timed)
    no_collectives = said.get("collectives", Why.HOOKS_BYPASSED())
    no_wait = Why.NEEDS_EVERY_RANK() if "collectives" in timed.measured else no_collectives
    whole_sums = sums if len(sums) or facts.ranks == 1 else Absent(no_collectives)
    absent = {"collectives": no_collectives, "rank_wait": no_wait}
    seen = of_single_steps(recording, TRACES, timed, absent, whole_sums)
    return replace(
        seen,
        estimated=stated(facts.estimated),
        absent={**seen.absent, **({"batch": said["batch"]} if "batch" in said else {})},
        to_measure_parts=said.get("graph_kernels", Why.TRACES_CANNOT_TELL()),
    )


def as_plain(traced: Observations, other: Observations) -> Observations:
    """A trace as the baseline of `other`. It counts no drafts, so only its steps' sizes show that
    they are plain.
    """
    steps = traced.timed.steps
    is_plain = (steps["tokens"] == steps["batch"]).fillna(False).astype(bool)
    steps = steps.assign(gives_one_token=is_plain, drafted=steps["drafted"].mask(is_plain, 0))
    slowed = {} if other.source.traces_every_step else {"step_ms": Why.PROFILED_STEPS()}
    return replace(
        traced,
        timed=replace(traced.timed, steps=steps),
        counts=replace(traced.counts, speculating=not is_plain.all()),
        estimated={**traced.estimated, **slowed},
    )


def _with_own_kernels(recording: Recording, timed: TimedSteps) -> TimedSteps:
    # Waiting shows only in the difference between ranks.
    is_alone = recording.facts.ranks != 1 and recording.traced_calls["rank"].nunique() == 1
    tracing = Tracing(idle_assumption=idle_assumption(recording, timed.steps))
    timed = replace(timed, is_profiled=True, has_rank_wait=not is_alone, tracing=tracing)
    kernels = kernel_times(recording, timed.steps)
    own = kernels.assign(**dict.fromkeys(COMPUTE, 0)) if len(kernels.columns) else None
    return clipped(timed, exposed(timed.collective_sums), own)
