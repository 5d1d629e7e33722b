"""Observations from single steps, as a probe records them. Traces share most of this."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.arrays import floats, ratio
from specprof.analysis.observe.estimates import Estimator, with_estimator, with_traced_kernels
from specprof.analysis.observe.observations import (
    COUNTS,
    KINDS,
    OF_COUNTS,
    DraftCounts,
    Observations,
    SourceKind,
    stated,
    without_speculation,
)
from specprof.analysis.observe.timed import NS_PER_MS, PHASES, TimedSteps, every_step
from specprof.analysis.observe.traced_steps import steps_with_reductions
from specprof.analysis.observe.trial_steps import TrialSteps
from specprof.model.facts import DEEPEST_DRAFT, Facts
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

RECORDING = SourceKind(
    "recording",
    has_single_steps=True,
    states_everything=True,
    has_probe=True,
    can_record_longer=True,
)
# A decode step beyond both of these spans a pause of the server.
PAUSE_NS, PAUSE_MEDIANS = 2e9, 20
LISTED_COUNTS = ["batch", "context_tokens", "drafted", "accepted", "delivered"]


def observe_steps(recording: Recording, estimator: Estimator | None) -> Observations:
    recording, trial = _apart_from_trial(recording)
    facts, timed = recording.facts, timed_decode_steps(recording, recording.collective_sums)
    timed = with_estimator(with_traced_kernels(recording, timed, are_among=True), estimator)
    no_collectives = _why_no_collectives(facts, timed)
    absent = dict.fromkeys(("collectives", "rank_wait"), no_collectives)
    whole_sums = _whole_sums(recording, timed, no_collectives)
    seen = of_single_steps(recording, RECORDING, timed, absent, whole_sums)

    for_collectives = for_idle = None
    if _burst_would_help(facts, timed):
        for_collectives, for_idle = Why.BURST_FOR_COLLECTIVES(), Why.BURST_FOR_IDLE_TIME()
        was_traced = facts.has_continuous_kernels or facts.burst.get("steps")
        if was_traced and "collectives" not in timed.measured:
            for_collectives = for_idle = no_collectives
    if facts.nodes and "counts" in facts.absent:
        for_collectives = Why.SCHEDULER_ELSEWHERE()
    elif "collectives" in timed.measured and timed.has_rank_wait:
        for_collectives = None
    return replace(seen, to_measure_parts=for_collectives, to_measure_idle=for_idle, trial=trial)


def _apart_from_trial(whole: Recording) -> tuple[Recording, TrialSteps | None]:
    labels, numbers = whole.trial_steps, whole.steps["step"]
    if labels.empty:
        return whole, None
    is_in_trial = numbers.isin(labels["step"])
    trial = whole.only_steps(numbers[is_in_trial])
    requests = trial.rows("requests", range(labels["step"].min(), labels["step"].max() + 1))
    timed = timed_decode_steps(trial, trial.collective_sums)
    return whole.only_steps(numbers[~is_in_trial]), TrialSteps(labels, timed, requests)


def of_single_steps(
    recording: Recording,
    source: SourceKind,
    timed: TimedSteps,
    of_collectives: dict[str, Reason],
    whole_sums: pd.DataFrame | Absent,
) -> Observations:
    """`of_collectives` says why they, and the rank wait, would be absent."""
    said, counts = stated(recording.facts.absent), _counts(recording)
    no_steps = _why_no_steps(recording.facts)
    absent = {phase: said.get(phase, Why.HOOKS_BYPASSED()) for phase in PHASES} | of_collectives
    absent["tokens_per_s"] = Why.NO_COUNTS()
    if timed.steps.empty:
        absent = dict.fromkeys(absent, no_steps)
    absent |= dict.fromkeys(("step_ms", "tokens_per_step"), no_steps)
    absent["speedup"] = Why.NEEDS_BASELINE()
    if "drafters" in said:
        absent["drafters"] = said["drafters"]
    if counts.seen_steps:
        absent["coverage"] = Why.DRAFTS_ON_DEVICE()
    if not counts.speculating:
        absent |= without_speculation()
    if "counts" in said:
        absent |= dict.fromkeys((*COUNTS, *OF_COUNTS, "tokens_per_s"), said["counts"])
    return Observations(
        recording,
        source,
        counts,
        timed,
        rows=len(recording.steps),
        timed_rows=len(timed.steps),
        estimated={},
        absent=absent,
        otherwise_absent=Why.NO_DRAFT(),
        whole_sums=whole_sums,
        listing=partial(_listing, recording),
        over_time=partial(_over_time, recording.steps),
    )


def timed_decode_steps(
    recording: Recording, sums: pd.DataFrame, are_traced: bool = False
) -> TimedSteps:
    """`sums` are the collectives that were measured in every step, by hooks or as kernels."""
    busy = recording.steps.merge(recording.step_times, on="step")
    if "batch" in recording.facts.absent:  # they then count as one load, which no view shows
        busy = busy.assign(batch=busy["batch"].fillna(1))
    busy = busy[(busy["step_ns"] > 0) & (busy["batch"] > 0) & (busy["profiled"].fillna(0) != 1)]
    decode, prefills = busy[busy["kind"] == "decode"], busy[busy["kind"] != "decode"]
    median_ns = decode["step_ns"].median() if len(decode) else 0
    is_pause = decode["step_ns"] > max(PAUSE_NS, PAUSE_MEDIANS * median_ns)
    pauses_s = (decode.loc[is_pause, "step_ns"] / 1e9).tolist()
    decode = decode[~is_pause]
    prefill_ns = float(prefills["step_ns"].sum())
    busy_ns = prefill_ns + float(decode["step_ns"].sum())

    share_origin = None
    if (decode["clock"] == "late_results").sum() * 2 > len(decode):
        # Such a period includes the launch of the next step, so it is a decode step's own only
        # if another follows it at once. What a prefill's launch added goes to prefill.
        before_prefill = (decode["step"] + 1).isin(prefills["step"])
        prefill_ns += float((decode.loc[before_prefill, "step_ns"] - median_ns).clip(lower=0).sum())
        decode = decode[(decode["start_ns"] + decode["step_ns"]).isin(decode["start_ns"])]
        share_origin = Why.LATE_RESULTS()

    steps, measured = _with_same_parts(decode, sums, recording.facts.ranks or 1, are_traced)
    # A step that replays an earlier draft has none of its own, yet delivers several tokens.
    gives_one_token = steps["delivered"] <= steps["request_steps"]
    return TimedSteps(
        steps.assign(gives_one_token=gives_one_token),
        sums[sums["step"].isin(steps["step"])],
        measured,
        # Acceptance goes with the request, so a stretch lasts about as long as one does.
        independent_stretches=len(prefills) / float(steps["batch"].mean() if len(steps) else 1),
        prefill_share=Known(prefill_ns / busy_ns, share_origin)
        if busy_ns
        else Absent(_why_no_steps(recording.facts)),
        pauses_s=pauses_s,
    )


def _with_same_parts(
    steps: pd.DataFrame, sums: pd.DataFrame, ranks: int, are_traced: bool
) -> tuple[pd.DataFrame, frozenset[str]]:
    """The parts that most steps have, and the steps that have them all."""
    known = {name: steps[f"{name}_ns"].notna() for name in PHASES}
    # A step of several ranks has collectives: where none was seen, they were hidden.
    known["collectives"] = steps["collectives_ns"].notna()
    if ranks > 1 or len(sums):
        in_model = sums["phase"].isin(["draft", "verify"]) | (not known["verify"].any())
        seen = steps_with_reductions(sums) if are_traced else sums.loc[in_model, "step"]
        known["collectives"] &= steps["step"].isin(seen)

    measured = {name for name, mask in known.items() if mask.sum() * 2 > len(steps)}
    # A phase that always took no time has a hook that the engine no longer calls.
    if steps["drafts"].sum() and not steps["draft_ns"].sum():
        measured.discard("draft")
    if not steps["sample_ns"].sum():
        measured.discard("sample")
    usable = pd.Series(True, index=steps.index)
    for name in measured:
        usable &= known[name]
    return steps[usable], frozenset(measured)


def _counts(recording: Recording) -> DraftCounts:
    """As one row, since every step has them all."""
    steps, names = recording.steps, (*COUNTS, "real_drafts")
    if "counts" in recording.facts.absent:
        return DraftCounts({name: np.zeros(0) for name in names}, recording.drafters)
    totals = {name: float(steps[name].sum()) for name in names}
    if steps["real_drafts"].hasnans:
        totals["real_drafts"] = np.nan
    depth = _draft_depth(recording)
    return DraftCounts(
        {name: np.array([total]) for name, total in totals.items()},
        recording.drafters,
        speculating=totals["drafts"] > 0 or recording.facts.method is not None,
        draft_depth=depth,
        by_position=_by_position(recording, depth),
        seen_steps=totals["request_steps"],
    )


def _draft_depth(recording: Recording) -> int | None:
    """The configured depth, or else the longest draft seen. Never less than was accepted."""
    depth = recording.facts.draft_depth
    drafting = recording.steps[recording.steps["drafts"] > 0]
    if not depth and len(drafting):
        depth = int((-(-drafting["drafted"] // drafting["drafts"])).max())
    if depth and len(recording.acceptance):
        depth = max(depth, int(recording.acceptance["accepted"].max()))
    return min(depth, DEEPEST_DRAFT) if depth and depth > 0 else None


def _by_position(recording: Recording, depth: int | None) -> list[float] | None:
    drafts = recording.acceptance.groupby("accepted")["drafts"].sum()
    total = int(drafts.sum())
    if depth is None or total <= 0:
        return None
    return [int(drafts[drafts.index > position].sum()) / total for position in range(depth)]


def _whole_sums(
    recording: Recording, timed: TimedSteps, no_collectives: Reason
) -> pd.DataFrame | Absent:
    facts, hooked = recording.facts, recording.collective_sums
    if timed.steps.empty:
        reason = Why.NOT_ALL_TRACED() if facts.has_continuous_kernels else _why_no_steps(facts)
        return hooked if len(hooked) else Absent(reason)
    if "collectives" not in timed.measured or not timed.has_rank_wait:
        return Absent(no_collectives)
    if timed.collectives_origin:
        is_continuous = facts.has_continuous_kernels
        return Absent(Why.ONLY_IN_TRACED_STEPS() if is_continuous else Why.ONLY_IN_BURST())
    if not timed.is_profiled:
        return hooked
    is_whole = len(recording.traced_steps) >= len(recording.steps)
    return recording.traced_sums if is_whole else Absent(Why.NOT_ALL_TRACED())


def _why_no_steps(facts: Facts) -> Reason:
    return stated(facts.absent).get("step_ms", Why.NO_STEPS())


def _burst_would_help(facts: Facts, timed: TimedSteps) -> bool:
    """A burst needs a Python server on a GPU."""
    is_on_gpu = facts.python is not None and (facts.device or "cpu") != "cpu"
    return not facts.traits.parallelism.is_pipelined and (is_on_gpu or timed.is_on_gpu)


def _why_no_collectives(facts: Facts, timed: TimedSteps) -> Reason:
    said, stopped = stated(facts.absent), facts.continuous.get("problem")
    if timed.is_traced_at_other_load:
        return Why.TRACED_AT_OTHER_LOAD()
    if not _burst_would_help(facts, timed):
        return said.get("collectives", Why.HOOKS_BYPASSED())
    if facts.has_continuous_kernels and timed.tracing is not None:
        return Why.WINDOWS_LACK_REDUCTIONS()
    if facts.has_continuous_kernels:
        return Why.TRACING_STOPPED(stopped) if stopped else Why.NONE_TRACED()
    if problem := facts.burst.get("problem"):
        return Why.BURST_FAILED(problem)
    if facts.burst.get("steps"):
        return Why.BURST_LACKS_REDUCTIONS()
    if facts.continuous:
        return Why.CONTINUOUS_FAILED(stopped or Why.NO_WINDOW_YET())
    # A file has only the probe's sentence, and some of those already end with the remedy.
    if "--kernels" in facts.absent.get("collectives", ""):
        return said["collectives"]
    return Why.TAKE_A_BURST(said.get("collectives", Why.HIDDEN_IN_GRAPHS()))


def _listing(recording: Recording) -> pd.DataFrame:
    facts, steps = recording.facts, every_step(recording)
    slowed = "stall" if facts.continuous and not facts.burst.get("steps") else "burst"
    kinds = steps["kind"].cat.codes.where(steps["kind"].notna())
    columns = {
        "step": steps["step"],
        "at_s": (steps["result_ns"] - steps["result_ns"].min()) / 1e9,
        "kind": kinds.mask(floats(steps["profiled"]) == 1, KINDS.index(slowed)),
        **{name: steps[name] for name in LISTED_COUNTS},
        "step_ms": steps["step_ns"] / NS_PER_MS,
    }
    return pd.DataFrame(columns)


def _over_time(steps: pd.DataFrame) -> pd.DataFrame:
    weight = floats(steps["request_steps"])
    tokens = np.where(weight == 0, 1, 1 + ratio(floats(steps["accepted"]), weight))
    columns = {"at_ns": steps["result_ns"], "weight": weight, "tokens_per_step": tokens}
    return pd.DataFrame(columns).assign(accept_length=np.nan)
