"""How long the server's steps waited for a core."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.observations import Observations
from specprof.model.figure import Absent, Bound, Figure, Known, measured
from specprof.model.reasons import Why
from specprof.recording.reader import Recording

STARVED_SHARE = 0.25
UNLIKE_SHARES = 0.1
SHORTEST_STEPPING_S = 2.0  # that the samples must cover, so that one hiccup starves no server
# Where more of a thread's time than this fell between steps, the steps' part is an estimate.
LARGEST_IDLE_SHARE = 0.1
NS_PER_S = 1e9


@dataclass(frozen=True)
class CpuUse:
    """Of the process that waited most, while the server was stepping."""

    waited_share: Known  # of that time: a thread that carries the step was ready, and had no core
    rank: int | None  # None for a process that only schedules
    ran_s: Known
    waited_s: Known
    throttled_share: Figure  # the part of `waited_share` that a cgroup's limit can have caused
    limit_cores: float | None  # None where no limit was seen
    allowed_cores: int | None  # by its affinity

    @property
    def is_starved(self) -> bool:
        return self.waited_share.value >= STARVED_SHARE


def measure_cpu(seen: Observations) -> CpuUse | Absent:
    recording, problem = seen.recording, seen.facts.cpu_problem
    if problem is None:
        return Absent(Why.CPU_NOT_SAMPLED())
    uses = []
    for replica, samples in recording.cpu_samples.groupby("replica"):
        samples = _while_stepping(samples, _steps_of(recording, replica), recording.first_step > 0)
        for _, own in samples.groupby("rank", dropna=False):
            if own["stepping_ns"].sum() >= SHORTEST_STEPPING_S * NS_PER_S:
                uses.append(_use(own))
    if not uses:
        too_few = Why.TOO_FEW_CPU_SAMPLES(SHORTEST_STEPPING_S)
        return Absent(Why.STATED(problem) if problem else too_few)
    return max(uses, key=lambda use: use.waited_share.value)


def unlike_waits(one: CpuUse | Absent, other: CpuUse | Absent) -> tuple[float, float] | None:
    """Two runs' shares of waiting, where those differ enough to spoil a comparison."""
    if isinstance(one, Absent) or isinstance(other, Absent):
        return None
    shares = one.waited_share.value, other.waited_share.value
    return shares if abs(shares[0] - shares[1]) > UNLIKE_SHARES else None


def _steps_of(recording: Recording, replica: object) -> pd.DataFrame:
    steps, times = recording.steps, recording.step_times
    own = steps["step"][steps["replica"].fillna(0) == replica]
    is_own = times["step"].isin(own) & (times["step_ns"] > 0)
    return times.loc[is_own, ["start_ns", "step_ns"]]


def _while_stepping(samples: pd.DataFrame, steps: pd.DataFrame, is_cut: bool) -> pd.DataFrame:
    """The samples that hold steps, each with the time that those took of it."""
    if steps.empty:
        return samples.assign(stepping_ns=0.0).iloc[:0]
    if is_cut:  # a sample that began earlier also holds the waits of steps that were not read
        samples = samples[samples["at_ns"] - samples["duration_ns"] >= steps["start_ns"].min()]
    ends_ns = floats(samples["at_ns"])
    moments_ns = np.stack([ends_ns - floats(samples["duration_ns"]), ends_ns])
    before_ns, after_ns = _stepped_until_ns(moments_ns, steps.sort_values("start_ns"))
    samples = samples.assign(stepping_ns=after_ns - before_ns)
    return samples[samples["stepping_ns"] > 0]


def _stepped_until_ns(moments_ns: Floats, steps: pd.DataFrame) -> Floats:
    """The time before each moment in which any step ran. Steps can overlap."""
    starts_ns = floats(steps["start_ns"])
    ends_ns = np.maximum.accumulate(starts_ns + floats(steps["step_ns"]))
    starts_ns = np.maximum(starts_ns, np.r_[starts_ns[0], ends_ns[:-1]])
    so_far_ns = np.cumsum(ends_ns - starts_ns)
    at = np.minimum(np.searchsorted(ends_ns, moments_ns), len(ends_ns) - 1)
    return np.asarray(so_far_ns[at] - ends_ns[at] + np.clip(moments_ns, starts_ns[at], ends_ns[at]))


def _use(samples: pd.DataFrame) -> CpuUse:
    stepping_ns = floats(samples["stepping_ns"])
    ran_ns, waited_ns = (floats(samples[name]).clip(min=0) for name in ("ran_ns", "waited_ns"))
    # Some engines spin while idle. Then the steps get their share of the running and the waiting.
    ready_ns = ran_ns + waited_ns
    in_steps = stepping_ns / np.maximum(stepping_ns, ready_ns)
    is_shared_out = ready_ns @ in_steps < (1 - LARGEST_IDLE_SHARE) * ready_ns.sum()
    origin = Why.PARTLY_IDLE_SAMPLES() if is_shared_out else None

    def share(times_ns: Floats) -> Known:
        return Known(min(float(times_ns @ in_steps / stepping_ns.sum()), 1.0), origin)

    # The kernel adds up the throttling of all cores, and it is in the thread's wait already.
    throttled_ns = np.minimum(floats(samples["throttled_ns"]).clip(min=0), waited_ns)
    throttled: Figure = Absent(Why.CGROUP_NOT_SEEN())
    if not np.isnan(throttled_ns).all():
        throttled_ns = np.nan_to_num(throttled_ns)
        throttled = (
            share(throttled_ns).bounded(Bound.AT_MOST) if throttled_ns.any() else measured(0)
        )
    millicores = _usual(samples["limit_millicores"])
    return CpuUse(
        waited_share=share(waited_ns),
        rank=_usual(samples["rank"]),
        ran_s=Known(float(ran_ns @ in_steps) / NS_PER_S, origin),
        waited_s=Known(float(waited_ns @ in_steps) / NS_PER_S, origin),
        throttled_share=throttled,
        limit_cores=None if millicores is None else millicores / 1000,
        allowed_cores=_usual(samples["allowed_cores"]),
    )


def _usual(values: pd.Series) -> int | None:
    return next(map(int, values.mode()), None)
