"""An engine's own traces as an ordinary recording, with their steps lined up and timed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from specprof.collectors.traces import caveats
from specprof.collectors.traces.matching import add_up, match, uneven_steps
from specprof.collectors.traces.profile import torn_steps
from specprof.collectors.traces.ranks import RANK_IN_NAME, RankTrace, read_ranks
from specprof.collectors.traces.rows import KernelNames, kernel_tables, of_all_ranks
from specprof.collectors.traces.step_times import step_tables
from specprof.collectors.user_files import UserFile
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import ABSENT
from specprof.version import __version__

FEWEST_STEPS_TO_ALIGN = 6


def read_traces(files: Iterable[UserFile]) -> tuple[Tables, Facts]:
    return as_recording(read_ranks(files))


def as_recording(
    ranks: Mapping[int, RankTrace], notices: Sequence[str] = ()
) -> tuple[Tables, Facts]:
    """`notices` are what their own reader has to say."""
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
    calls = of_all_ranks(profiles, "calls")
    if hides_graphs := any(read.trace.hides_graphs for read in ranks.values()):
        calls = calls[:0]  # those outside the graphs would pass for all
    # A trace's world holds the ranks of every replica that its collectives can wait for.
    calls = match(calls, members, Facts(ranks=first.trace.world_size))
    calls = calls.assign(bytes_derived=False)
    names = KernelNames()
    tables = kernel_tables(profiles, calls, members, names)
    is_unnumbered = list(ranks) == [0] and not RANK_IN_NAME.search(Path(first.file_name).name)
    is_alone = is_unnumbered and calls.empty and not hides_graphs
    rank_count = first.trace.world_size or (1 if is_alone else None)
    if step_count:
        stretches, sums = of_all_ranks(profiles, "stretches"), add_up(calls, members)
        untimed = torn_steps(of_all_ranks(profiles, "totals"))
        uneven = uneven_steps(calls)
        if uneven.nunique() * 2 < step_count:  # where most are, transfer is an upper bound
            untimed = pd.concat([untimed, uneven])
        on_device = first.trace.has_kernels
        tables |= step_tables(
            first.outline, steps, stretches, sums, on_device, untimed, rank_count == 1
        )
    facts = {
        "source": "traces",
        "engine": first.outline.engine,
        "version": first.trace.version,
        "device": "cuda" if first.trace.has_kernels else "cpu",
        "ranks": rank_count,
        "kernels": names.names,
        "absent": caveats.absent(first, hides_graphs),
        "estimated": caveats.estimated(first.outline),
        "notices": [*caveats.notices(ranks, calls, step_count), *notices],
        "ended": "the traces ended",
        "specprof_version": __version__,
    }
    return tables, Facts().updated(facts)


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
