"""Where the mean decode step goes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from specprof.analysis.observe.timed import NS_PER_MS, PHASES, Timed, own_sums
from specprof.analysis.resampling import Interval, Sampled
from specprof.recording.reader import Recording

BUDGET_PARTS = ("draft", "verify", "transfer", "rank_wait", "sample", "host")
RATE_POINTS = 60


@dataclass(frozen=True)
class Budget:
    steps: int
    step_ms: float
    batch: float
    busy_replicas: float  # the mean number that decode at once, while any does
    tokens: float | None  # verified in a step
    tokens_per_s: float | None
    tokens_per_s_per_request: float | None
    phase_ms: dict[str, float | None]  # with their collectives
    parts_ms: dict[str, float | None]  # exclusive
    catch_up_ms: float | None  # of the draft phase, where a draft model does that apart
    draft_without_catch_up_ms: float | None
    idle_ms: dict[str, float] | None  # of each phase: between its kernels, where they were traced
    host_busy_ms: float | None  # of `host`: the GPU ran kernels then
    idle_estimated_from: str | None
    host_busy_estimated_from: str | None
    ranks_are_missing: bool
    waits_for_replicas: bool  # whose ranks are the missing ones
    has_fused_kernels: bool  # whose time is not all transfer
    rank_wait_is_upper_bound: bool
    rank_wait_is_lower_bound: bool
    estimated_from: str | None
    estimated_parts: tuple[str, ...]  # the collectives, and the phases that they are taken from
    tokens_per_s_over_time: list[float]
    tokens_per_s_interval: Interval | None = None
    step_ms_interval: Interval | None = None
    has_unknown_collectives: bool = False  # whose time is still in the phases

    @property
    def transfer_is_lower_bound(self) -> bool:
        is_known = self.parts_ms["transfer"] is not None
        return is_known and self.has_unknown_collectives and not self.transfer_is_upper_bound

    @property
    def transfer_is_upper_bound(self) -> bool:
        return self.ranks_are_missing or self.has_fused_kernels


@dataclass(frozen=True)
class CollectiveTotal:
    calls: int
    total_ms: float
    transfer_ms: float
    transfer_is_upper_bound: bool


@dataclass(frozen=True)
class SampledBudget:
    """A part that is absent has no key."""

    step_ms: Sampled
    phase_ms: dict[str, Sampled]
    parts_ms: dict[str, Sampled]
    idle_ms: dict[str, Sampled]
    host_busy_ms: Sampled | None


def sample_budget(timed: Timed) -> SampledBudget:
    steps, sums = timed.steps, timed.collective_sums
    step_ms = timed.mean_ms(steps, steps["step_ns"])
    has_collectives = "collectives" in timed.measured
    inclusive = {p: timed.mean_ms(steps, steps[f"{p}_ns"]) for p in PHASES if p in timed.measured}
    if len(inclusive) == len(PHASES):
        inclusive["host"] = step_ms - sum(inclusive.values())
    parts = dict(inclusive)
    if has_collectives:
        for name in inclusive:
            inside_ms = timed.mean_ms(sums, sums["total_ns"] * (sums["phase"] == name))
            parts[name] = np.maximum(parts[name] - inside_ms, 0.0)
        parts["transfer"] = timed.mean_ms(sums, sums["transfer_ns"])
    if has_collectives and timed.has_rank_wait:
        parts["rank_wait"] = timed.mean_ms(sums, sums["total_ns"] - sums["transfer_ns"])
    if has_collectives and (timed.has_rank_wait or not timed.estimated_from):
        is_all_reduce = sums["op"] == "all_reduce"
        inclusive["all_reduce"] = timed.mean_ms(sums, sums["total_ns"] * is_all_reduce)
    idle_ms = {
        p: timed.mean_ms(steps, steps[f"{p}_idle_ns"]) for p in PHASES if f"{p}_idle_ns" in steps
    }
    busy_ms = timed.mean_ms(steps, steps["host_busy_ns"]) if "host_busy_ns" in steps else None
    return SampledBudget(step_ms, inclusive, parts, idle_ms, busy_ms)


def measure_budget(timed: Timed) -> Budget | None:
    steps, sums = timed.steps, timed.collective_sums
    if steps.empty:
        return None
    sampled, has_collectives = sample_budget(timed), "collectives" in timed.measured
    step_ms = float(sampled.step_ms[0])
    inclusive = {name: float(ms[0]) for name, ms in sampled.phase_ms.items()}
    parts = {name: float(ms[0]) for name, ms in sampled.parts_ms.items()}

    has_catch_up = "draft" in inclusive and steps["catch_up_ns"].notna().any()
    catch_up_ms = float(timed.mean_ms(steps, steps["catch_up_ns"])[0]) if has_catch_up else None
    tokens_per_s = None if steps["delivered"].hasnans else _tokens_per_s(steps)
    ranks_are_missing = has_collectives and bool((sums["ranks_missing"] > 0).any())
    carried = {"transfer", "rank_wait", *sums["phase"].unique()} if timed.estimated_from else set()
    if timed.phases_are_estimates:
        carried = set(BUDGET_PARTS)
    batch = float(steps["request_steps"].fillna(0).mean()) or float(steps["batch"].mean())
    points = 0 if tokens_per_s is None else min(RATE_POINTS, len(steps))
    # An overlapping scheduler runs a last step for a request that has finished.
    requests_at_once = max(batch, 1) * _busy_replicas(steps)
    edges = np.linspace(0, len(steps), points + 1).astype(int)
    return Budget(
        steps=len(steps),
        step_ms=step_ms,
        batch=batch,
        busy_replicas=_busy_replicas(steps),
        tokens=None if steps["tokens"].hasnans else float(steps["tokens"].mean()),
        tokens_per_s=tokens_per_s,
        tokens_per_s_per_request=tokens_per_s and tokens_per_s / requests_at_once,
        phase_ms={name: inclusive.get(name) for name in ("draft", "verify", "all_reduce")},
        parts_ms={name: parts.get(name) for name in BUDGET_PARTS},
        catch_up_ms=catch_up_ms,
        draft_without_catch_up_ms=None if catch_up_ms is None else inclusive["draft"] - catch_up_ms,
        idle_ms={name: float(ms[0]) for name, ms in sampled.idle_ms.items()} or None,
        host_busy_ms=None if sampled.host_busy_ms is None else float(sampled.host_busy_ms[0]),
        idle_estimated_from=timed.tracing.idle_origin if timed.tracing else None,
        host_busy_estimated_from=timed.tracing.origin if timed.tracing else None,
        ranks_are_missing=ranks_are_missing,
        waits_for_replicas=ranks_are_missing
        and bool(timed.tracing and timed.tracing.waits_for_replicas),
        has_fused_kernels=has_collectives and _has_fused_kernels(sums),
        rank_wait_is_upper_bound=timed.waits_may_be_inflated
        and bool(parts.get("rank_wait"))
        and not ranks_are_missing,
        rank_wait_is_lower_bound=ranks_are_missing and not timed.is_profiled,
        estimated_from=timed.estimated_from,
        estimated_parts=tuple(name for name in BUDGET_PARTS if name in parts and name in carried),
        tokens_per_s_over_time=_rates(steps, edges),
        tokens_per_s_interval=timed.blocks.interval(sample_rate(timed)) if tokens_per_s else None,
        step_ms_interval=timed.blocks.interval(sampled.step_ms),
    )


def sample_rate(timed: Timed) -> Sampled:
    """tok/s."""
    steps = timed.steps
    delivered = timed.blocks.mean(steps["step"], steps["delivered"])
    return 1000 * delivered / timed.mean_ms(steps, steps["step_ns"]) * _busy_replicas(steps)


def _rates(steps: pd.DataFrame, edges: np.ndarray) -> list[float]:
    if len(edges) < 2 or steps["replica"].nunique() > 1:
        return [_tokens_per_s(steps.iloc[a:b]) for a, b in pairwise(edges)]
    # The dashboard asks every second, and slicing a frame is slow.
    tokens, ns = (
        np.add.reduceat(steps[n].to_numpy(float), edges[:-1]) for n in ("delivered", "step_ns")
    )
    return [float(rate) for rate in tokens / ns * 1e9]


def _tokens_per_s(steps: pd.DataFrame) -> float:
    return (
        float(steps["delivered"].sum())
        / float(steps["step_ns"].sum())
        * 1e9
        * _busy_replicas(steps)
    )


def _busy_replicas(steps: pd.DataFrame) -> float:
    if steps["replica"].nunique() < 2:
        return 1.0
    ordered = steps.sort_values("start_ns")
    starts_ns = ordered["start_ns"].to_numpy()
    reached_ns = np.maximum.accumulate(starts_ns + ordered["step_ns"].to_numpy())
    gaps_ns = np.maximum(starts_ns[1:] - reached_ns[:-1], 0).sum()
    return float(ordered["step_ns"].sum()) / max(float(reached_ns[-1] - starts_ns[0] - gaps_ns), 1)


def total_collectives(recording: Recording, timed: Timed) -> dict[str, CollectiveTotal] | None:
    """Over steps of every kind: the calls of one rank, and times averaged over the ranks."""
    sums = own_sums(recording)
    if recording.facts.source == "traces":
        return totals_by_op(sums) if len(sums) or recording.facts.ranks == 1 else None
    if timed.is_profiled:
        is_whole = not timed.estimated_from and len(recording.traced_steps) >= len(recording.steps)
        return totals_by_op(recording.traced_sums) if is_whole else None
    is_measured = "collectives" in timed.measured and not timed.estimated_from
    return totals_by_op(sums) if is_measured or (timed.steps.empty and len(sums)) else None


def totals_by_op(sums: pd.DataFrame) -> dict[str, CollectiveTotal]:
    return {
        str(op): CollectiveTotal(
            calls=int(own["calls"].sum()),
            total_ms=int(own["total_ns"].sum()) / NS_PER_MS,
            transfer_ms=int(own["transfer_ns"].sum()) / NS_PER_MS,
            transfer_is_upper_bound=bool((own["ranks_missing"] > 0).any())
            or _has_fused_kernels(own),
        )
        for op, own in sums.groupby("op", observed=True)
    }


def _has_fused_kernels(sums: pd.DataFrame) -> bool:
    return "is_fused" in sums and bool(sums["is_fused"].any())
