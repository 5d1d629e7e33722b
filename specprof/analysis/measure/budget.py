"""Where the mean decode step goes, and each single one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.measure.capacity import queued_steps
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import PHASES, TimedSteps, has_any, transfer_bound
from specprof.analysis.resampling import Sampled
from specprof.model.figure import Absent, Bound, Figure, Known, derived
from specprof.model.reasons import Why

BUDGET_PARTS = ("draft", "verify", "transfer", "rank_wait", "sample", "host")


@dataclass(frozen=True)
class Budget:
    steps: int  # 0 where none was timed. A phase may be known even so
    step_ms: Figure
    batch: Figure
    queued: Figure  # the requests that waited, where some did for much of the time
    busy_replicas: float  # the mean number that decode at once, while any does
    tokens_per_s: Figure
    tokens_per_s_per_request: Figure
    phase_ms: dict[str, Figure]  # PHASES and "host" with their collectives, and "all_reduce"
    parts_ms: dict[str, Figure]  # exclusive
    catch_up_ms: Figure  # of the draft phase, where a draft model does that apart
    idle_ms: dict[str, Known]  # of each phase: between its kernels, where they were traced
    host_busy_ms: Figure  # of `host`: the GPU ran kernels then
    # What can make transfer or rank wait a bound:
    ranks_are_missing: bool
    waits_for_replicas: bool  # whose ranks are the missing ones
    has_fused_kernels: bool  # whose time is not all transfer
    has_unknown_collectives: bool  # whose time is still in the phases

    @property
    def draft_without_catch_up_ms(self) -> Figure:
        return self.phase_ms["draft"] - self.catch_up_ms

    @property
    def unmeasured_share(self) -> Known:
        """Of the step: what its known parts leave."""
        each = map(self.share_of_step, self.parts_ms.values())
        shares = [share for share in each if isinstance(share, Known)]
        return derived(max(1 - sum(s.value for s in shares), 0), *(-share for share in shares))

    def share_of_step(self, ms: Figure) -> Figure:
        return ms / self.step_ms


@dataclass(frozen=True)
class SampledBudget:
    """The same times with their draws, for what needs an interval. An absent part has no key."""

    step_ms: Sampled
    phase_ms: dict[str, Sampled]
    parts_ms: dict[str, Sampled]
    idle_ms: dict[str, Sampled]
    host_busy_ms: Sampled | None


def sample_budget(timed: TimedSteps) -> SampledBudget:
    steps, sums = timed.steps, timed.collective_sums
    step_ms = timed.mean_ms(steps, steps["step_ns"])
    inclusive = {p: timed.mean_ms(steps, steps[f"{p}_ns"]) for p in PHASES if p in timed.measured}
    if len(inclusive) == len(PHASES):
        inclusive["host"] = step_ms - sum(inclusive.values())
    parts = dict(inclusive)
    if "collectives" in timed.measured:
        each_ns = exclusive_parts_ns(steps, sums)
        names = [*inclusive, "transfer", *(["rank_wait"] if timed.has_rank_wait else [])]
        parts = {n: np.maximum(timed.mean_ms(steps, each_ns[n]), 0) for n in names}
        is_all_reduce = sums["op"] == "all_reduce"
        inclusive["all_reduce"] = timed.mean_ms(sums, sums["total_ns"] * is_all_reduce)
    idle_ms = {
        p: timed.mean_ms(steps, steps[f"{p}_idle_ns"]) for p in PHASES if f"{p}_idle_ns" in steps
    }
    busy_ms = timed.mean_ms(steps, steps["host_busy_ns"]) if "host_busy_ns" in steps else None
    return SampledBudget(step_ms, inclusive, parts, idle_ms, busy_ms)


def measure_budget(seen: Observations, has_unknown_collectives: bool = False) -> Budget:
    timed = seen.timed
    steps, sums, tracing = timed.steps, timed.collective_sums, timed.tracing
    step_ms: Figure = seen.lacking("step_ms")
    tokens_per_s: Figure = seen.lacking("tokens_per_s", step_ms)
    batch, per_request, replicas = step_ms, tokens_per_s, _busy_replicas(steps)
    if (printed := seen.facts.printed_tokens_per_s) and steps.empty:
        tokens_per_s = Known(printed, Why.PRINTED_RATE())
    sampled = None if steps.empty else sample_budget(timed)
    if sampled is not None:
        step_ms = seen.known("step_ms", float(sampled.step_ms[0]))
        step_ms = step_ms.within(timed.blocks.interval(sampled.step_ms))
        requests = float(steps["request_steps"].fillna(0).mean()) or float(steps["batch"].mean())
        batch = seen.figure("batch", None if "batch" in seen.absent else requests)
        if not steps["delivered"].hasnans:
            tokens_per_s = _tokens_per_s(seen, sampled.step_ms, replicas)
            # An overlapping scheduler runs a last step for a request that has finished.
            per_request = tokens_per_s / seen.known("batch", max(requests, 1) * replicas)

    phase_ms = _phases_ms(seen, _values(sampled.phase_ms) if sampled else seen.printed_ms, step_ms)
    parts_ms = {name: phase_ms.get(name, seen.lacking("collectives")) for name in BUDGET_PARTS}
    parts_ms["rank_wait"] = seen.lacking("rank_wait")
    for name, ms in _values(sampled.parts_ms if sampled else {}).items():
        parts_ms[name] = _part_ms(timed, name, ms, parts_ms[name], has_unknown_collectives)

    has_collectives = "collectives" in timed.measured
    ranks_are_missing = has_collectives and has_any(sums, "ranks_missing")
    idle_ms: dict[str, Known] = {}
    host_busy_ms: Figure = Absent(Why.NEEDS_EVERY_PHASE() if tracing else Why.NEEDS_KERNELS())
    if sampled is not None and tracing:
        idle_ms = {p: Known(ms, tracing.idle_origin) for p, ms in _values(sampled.idle_ms).items()}
        if sampled.host_busy_ms is not None:
            host_busy_ms = Known(float(sampled.host_busy_ms[0]), tracing.origin)
    return Budget(
        steps=len(steps),
        step_ms=step_ms,
        batch=batch,
        queued=_queued(seen),
        busy_replicas=replicas,
        tokens_per_s=tokens_per_s,
        tokens_per_s_per_request=per_request,
        phase_ms=phase_ms,
        parts_ms=parts_ms,
        catch_up_ms=_catch_up_ms(seen, phase_ms["draft"]),
        idle_ms=idle_ms,
        host_busy_ms=host_busy_ms,
        ranks_are_missing=ranks_are_missing,
        waits_for_replicas=ranks_are_missing and bool(tracing and tracing.waits_for_replicas),
        has_fused_kernels=has_collectives and has_any(sums, "is_fused"),
        has_unknown_collectives=has_unknown_collectives and len(steps) > 0,
    )


def _queued(seen: Observations) -> Figure:
    if (steps := queued_steps(seen.timed.steps)).empty:
        return Absent(Why.NO_LASTING_QUEUE())
    return seen.known("batch", float(steps["waiting"].mean()))


def _values(sampled: dict[str, Sampled]) -> dict[str, float]:
    return {name: float(each[0]) for name, each in sampled.items()}


def _tokens_per_s(seen: Observations, step_ms: Sampled, replicas: float) -> Known:
    steps, blocks = seen.timed.steps, seen.timed.blocks
    rate = float(steps["delivered"].sum()) / float(steps["step_ns"].sum()) * 1e9 * replicas
    draws = 1000 * blocks.mean(steps["step"], steps["delivered"]) / step_ms * replicas
    known = seen.known("tokens_per_s", rate).within(blocks.interval(draws) if rate else None)
    return seen.timed.fairly(known)


def _phases_ms(seen: Observations, ms: Mapping[str, float], step_ms: Figure) -> dict[str, Figure]:
    phases = {name: seen.figure(name, ms.get(name)) for name in PHASES}
    host = -phases["verify"] - phases["sample"] - phases["draft"] + step_ms
    phases["host"] = derived(ms["host"], host) if isinstance(host, Known) else host
    phases["all_reduce"] = seen.lacking("collectives")
    if "all_reduce" in ms:
        phases["all_reduce"] = Known(ms["all_reduce"], seen.timed.collectives_origin)
    return phases


def _part_ms(
    timed: TimedSteps, name: str, ms: float, phase: Figure, has_unknown_collectives: bool
) -> Known:
    """`phase` is the same with its collectives."""
    sums, origin = timed.collective_sums, timed.collectives_origin
    if name == "transfer":
        lower = Bound.AT_LEAST if has_unknown_collectives else None
        return Known(ms, origin, transfer_bound(sums) or lower)
    if name == "rank_wait" and has_any(sums, "ranks_missing"):
        return Known(ms, origin, None if timed.is_profiled else Bound.AT_LEAST)
    if name == "rank_wait":
        return Known(ms, origin, Bound.AT_MOST if ms and timed.waits_may_be_inflated else None)
    has_estimate_inside = origin is not None and (sums["phase"] == name).any()
    return Known(ms, origin if has_estimate_inside else phase.estimated_from)


def _catch_up_ms(seen: Observations, draft_ms: Figure) -> Figure:
    steps = seen.timed.steps
    if isinstance(draft_ms, Absent):
        return draft_ms
    if steps["catch_up_ns"].isna().all():
        return Absent(Why.NO_CATCH_UP())
    return derived(float(seen.timed.mean_ms(steps, steps["catch_up_ns"])[0]), draft_ms)


def _busy_replicas(steps: pd.DataFrame) -> float:
    if steps["replica"].nunique() < 2:
        return 1.0
    ordered = steps.sort_values("start_ns")
    starts_ns = ordered["start_ns"].to_numpy()
    reached_ns = np.maximum.accumulate(starts_ns + ordered["step_ns"].to_numpy())
    gaps_ns = np.maximum(starts_ns[1:] - reached_ns[:-1], 0).sum()
    return float(ordered["step_ns"].sum()) / max(float(reached_ns[-1] - starts_ns[0] - gaps_ns), 1)


def exclusive_parts_ns(steps: pd.DataFrame, sums: pd.DataFrame) -> dict[str, Floats]:
    """Of each single step. `steps` is in order, and `sums` has collectives of those alone.

    NaN is absent. A part can come out below zero: a caller clips it, before or after taking means.
    """
    parts = {name: floats(steps[f"{name}_ns"]) for name in PHASES}
    parts["host"] = floats(steps["step_ns"]) - sum(parts.values())
    row = np.searchsorted(steps["step"].to_numpy(), sums["step"].to_numpy())
    total_ns, transfer_ns = floats(sums["total_ns"]), floats(sums["transfer_ns"])
    for name, phase_ns in parts.items():
        is_inside = (sums["phase"] == name).to_numpy()
        parts[name] = phase_ns - np.bincount(row, total_ns * is_inside, len(steps))
    parts["transfer"] = np.asarray(np.bincount(row, transfer_ns, len(steps)), float)
    parts["rank_wait"] = np.asarray(np.bincount(row, total_ns - transfer_ns, len(steps)), float)
    return {name: parts[name] for name in BUDGET_PARTS}
