"""An engine's own traces as an ordinary recording, with their steps lined up and timed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from specprof.collectors.engines.outline import MarkedStep
from specprof.collectors.engines.registry import ENGINES, titles
from specprof.collectors.traces.events import FORMATS
from specprof.collectors.traces.matching import add_up, match, uneven_steps
from specprof.collectors.traces.profile import torn_steps
from specprof.collectors.traces.ranks import RANK_IN_NAME, RankTrace, read_ranks
from specprof.collectors.traces.rows import KernelNames, as_rows, kernel_tables, of_all_ranks
from specprof.collectors.user_files import UserFile
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import ABSENT, Clock, Phase, StepKind
from specprof.version import __version__

ATTACH = "record the server with `specprof attach`"
PHASES = (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)
FEWEST_STEPS_TO_ALIGN = 6


def read_traces(files: Iterable[UserFile]) -> tuple[Tables, Facts]:
    ranks = read_ranks(files)
    first, shared = next(iter(ranks.values())), _shared_steps(ranks)
    origin_ns = min(read.extent_ns[0] for read in ranks.values())
    profiles, steps = {}, {}
    for rank, read in ranks.items():
        later_ns = read.trace.base_ns - origin_ns
        numbers = {at: number for number, at in enumerate(shared[rank])}
        profiles[rank] = read.profile.renumbered(numbers, later_ns)
        own = (read.outline.steps[at] for at in shared[rank])
        steps[rank] = [step._replace(start_ns=step.start_ns + later_ns) for step in own]

    step_count = min(map(len, shared.values()))
    members = dict.fromkeys(range(ABSENT, step_count), len(ranks))
    # A trace's world holds the ranks of every replica that its collectives can wait for.
    calls = match(of_all_ranks(profiles, "calls"), members, Facts(ranks=first.trace.world_size))
    calls = calls.assign(bytes_derived=False)
    names = KernelNames()
    tables = kernel_tables(profiles, calls, members, names)
    is_unnumbered = list(ranks) == [0] and not RANK_IN_NAME.search(Path(first.file_name).name)
    rank_count = first.trace.world_size or (1 if is_unnumbered and calls.empty else None)
    if step_count:
        stretches, sums = of_all_ranks(profiles, "stretches"), add_up(calls, members)
        untimed = torn_steps(of_all_ranks(profiles, "totals"))
        uneven = uneven_steps(calls)
        if uneven.nunique() * 2 < step_count:  # where most are, transfer is an upper bound
            untimed = pd.concat([untimed, uneven])
        on_device = first.trace.has_kernels
        tables |= _step_tables(steps, stretches, sums, on_device, untimed, rank_count == 1)
    facts = {
        "source": "traces",
        "engine": first.outline.engine,
        "version": first.trace.version,
        "device": "cuda" if first.trace.has_kernels else "cpu",
        "ranks": rank_count,
        "kernels": names.names,
        "absent": _absent(first),
        "notices": _notices(ranks, calls, step_count),
        "ended": "the traces ended",
        "specprof_version": __version__,
    }
    return tables, Facts().updated(facts)


def _absent(read: RankTrace) -> dict[str, str]:
    more = f"{read.outline.more_phases}, or {ATTACH}" if read.outline.more_phases else ATTACH
    engines = titles(ENGINES[name] for name in FORMATS)
    no_steps = f"the traces have no step spans of {engines}; {ATTACH}"
    untimed = (
        "a decode step is timed up to the next, and no two whole ones follow each other; "
        "trace more steps"
    )
    return {
        "counts": f"a trace does not say what was drafted, accepted or delivered; {ATTACH}",
        "step_ms": untimed if read.outline.steps else no_steps,
        "collectives": "the traces have no all-reduce of a known family in the model's steps",
    } | {phase.name.lower(): f"the traces do not mark this phase; {more}" for phase in PHASES}


def _notices(ranks: Mapping[int, RankTrace], calls: pd.DataFrame, step_count: int) -> list[str]:
    reads = list(ranks.values())
    world_size = reads[0].trace.world_size or 0
    unshared = max(len(read.outline.steps) for read in reads) - step_count
    malformed = sum(read.trace.malformed_events for read in reads)
    totals = pd.concat([read.profile.totals for read in reads])
    lost = int(totals["lost_launches"].sum())
    stray = int(totals.loc[totals["step"] != ABSENT, "stray_kernels"].sum())
    is_shortened = any(len(r.profile.kernels) < r.profile.totals["kernels"].sum() for r in reads)
    notices = {
        "the profiler slows the steps that it traces, and skews the waiting between ranks": True,
        reads[0].outline.notice: bool(reads[0].outline.notice),
        f"the traces cover {len(ranks)} of {world_size} ranks; name every rank's trace to tell "
        "transfer from waiting": len(ranks) < world_size,
        "the ranks made different numbers of some collectives, whose whole time counts as "
        "transfer": len(ranks) > 1 and calls["is_unmatched"].any(),
        f"steps that only some ranks traced, and that count in the totals alone: {unshared:,}": (
            unshared > 0
        ),
        f"events without a valid time or name, left out: {malformed:,}": malformed > 0,
        f"launches whose kernels the traces lack: {lost:,}": lost > 0,
        f"kernels in no step, because the traces lack their launches: {stray:,}": stray > 0,
        "an export shows only the first kernels of each rank; the figures cover all": is_shortened,
    }
    return [text for text, applies in notices.items() if applies]


def _shared_steps(ranks: Mapping[int, RankTrace]) -> dict[int, range]:
    """Which steps of each rank's outline every rank has. One may have begun a step later."""
    starts_ns = {
        rank: np.array([read.trace.base_ns + step.start_ns for step in read.outline.steps])
        for rank, read in ranks.items()
    }
    firsts = dict.fromkeys(ranks, 0)
    if all(map(len, starts_ns.values())) and not _in_step(ranks):
        latest_ns = max(starts[0] for starts in starts_ns.values())
        firsts = {rank: int(abs(ns - latest_ns).argmin()) for rank, ns in starts_ns.items()}
    elif len(ranks) > 1:
        reference = next(iter(ranks.values()))
        shifts = {rank: _shift(reference, read) for rank, read in ranks.items()}
        firsts = {rank: shift - min(shifts.values()) for rank, shift in shifts.items()}
    count = max(min(len(starts_ns[rank]) - first for rank, first in firsts.items()), 0)
    return {rank: range(first, first + count) for rank, first in firsts.items()}


def _in_step(ranks: Mapping[int, RankTrace]) -> bool:
    """Then the clocks need not agree, as those of two machines do not."""
    shapes = {tuple(step[2:] for step in read.outline.steps) for read in ranks.values()}
    return len(shapes) == 1


def _shift(reference: RankTrace, other: RankTrace) -> int:
    """Steady decoding looks alike a step later. But a step's last collective ends at the same
    moment on every rank, so the right pairing leaves only the constant offset of their clocks.
    """

    def ends_ns(read: RankTrace) -> pd.Series:
        calls = read.profile.calls[read.profile.calls["step"] >= 0]
        return (calls["start_ns"] + calls["duration_ns"]).groupby(calls["step"]).max()

    ours, theirs = ends_ns(reference), ends_ns(other)
    fits = {}
    for shift in (0, -1, 1):
        apart_ns = (theirs.set_axis(theirs.index - shift) - ours).dropna()
        if len(apart_ns) < FEWEST_STEPS_TO_ALIGN:
            return 0
        offset_ns = apart_ns.median() + other.trace.base_ns - reference.trace.base_ns
        fits[shift] = (apart_ns - apart_ns.mean()).abs().mean(), abs(offset_ns)
    clearly_better = [shift for shift in (-1, 1) if fits[shift][0] < fits[0][0] / 4]
    return min(clearly_better, key=lambda shift: fits[shift][1], default=0)


def _step_tables(
    steps: Mapping[int, Sequence[MarkedStep]],
    stretches: pd.DataFrame,
    sums: pd.DataFrame,
    on_device: bool,
    untimed: pd.Series,
    is_alone: bool,
) -> Tables:
    """All are on one clock, and a step's position is its number. `stretches` has a `rank`.

    The `untimed` steps are incomplete. So is the one before each, which lasts until it starts.
    """
    shapes = pd.DataFrame(next(iter(steps.values())), columns=list(MarkedStep._fields))
    stretches = stretches[stretches["step"] >= 0].assign(thread=0)
    timed = [
        _timed(own, stretches[stretches["rank"] == rank], on_device).assign(rank=rank)
        for rank, own in steps.items()
    ]
    clock = int(Clock.DEVICE if on_device else Clock.HOST)
    by_rank = pd.concat(timed).assign(thread=0, clock=clock)
    by_step = by_rank[by_rank["is_timed"]].groupby("step")
    means = by_step[["step_ns", *(f"{p.name.lower()}_ns" for p in PHASES)]].mean()
    means = means.assign(start_ns=by_step["start_ns"].min(), clock=clock)
    means = means[by_step.size() == len(steps)].reset_index()
    means = means[~(means["step"].isin(untimed) | (means["step"] + 1).isin(untimed))].copy()
    means["collectives_ns"] = means["step"].map(sums.groupby("step")["total_ns"].sum())
    if is_alone and sums.empty:
        means["collectives_ns"] = 0
    ends_ns = by_rank.assign(ns=by_rank["start_ns"] + by_rank["step_ns"]).groupby("step")["ns"]
    frames = {
        "steps": shapes.assign(
            step=shapes.index,
            replica=0,
            result_ns=ends_ns.max().reindex(shapes.index, fill_value=-1),
        ),
        "rank_steps": by_rank,
        "spans": stretches,
        "step_times": means,
    }
    return {table: [as_rows(table, frame)] for table, frame in frames.items() if len(frame)}


def _timed(steps: Sequence[MarkedStep], stretches: pd.DataFrame, on_device: bool) -> pd.DataFrame:
    """One rank's steps. A trace does not show idle time, which can come only before a prefill.

    So a step lasts until the next unless that is a prefill, and else until its own work ends.
    The latter leaves out host work, so such a decode step is not used for times.
    """
    by_step = stretches.assign(end_ns=stretches["start_ns"] + stretches["duration_ns"])
    times = by_step.groupby("step").agg({"start_ns": "min", "end_ns": "max"})
    if not on_device:
        times["start_ns"] = np.array([steps[at].start_ns for at in times.index], np.int64)
    kinds = pd.Series([step.kind for step in steps], dtype=np.int64)
    next_start_ns = times["start_ns"].shift(-1, fill_value=0)
    goes_on = (times.index + 1).isin(times.index)
    goes_on &= kinds.shift(-1).loc[times.index] != StepKind.PREFILL
    times["step_ns"] = next_start_ns.where(goes_on, times["end_ns"]) - times["start_ns"]
    in_phases_ns = stretches.groupby("step")["duration_ns"].sum()
    times["is_timed"] = goes_on | (kinds.loc[times.index] != StepKind.DECODE)
    times["is_timed"] &= times["step_ns"] >= in_phases_ns  # or steps overlap on the device
    for phase in PHASES:
        own = stretches[stretches["phase"] == phase].groupby("step")["duration_ns"].sum()
        times[f"{phase.name.lower()}_ns"] = (
            own.reindex(times.index, fill_value=0) if len(own) else np.nan
        )
    return times.reset_index()
