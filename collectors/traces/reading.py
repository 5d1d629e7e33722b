"""An engine's own traces as an ordinary recording."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from specprof.collectors.engines.registry import ENGINES, titles
from specprof.collectors.traces.matching import add_up, match, uneven_steps, with_derived_sizes
from specprof.collectors.traces.profile import torn_steps
from specprof.collectors.traces.ranks import RANK_IN_NAME, RankTrace, read_ranks
from specprof.collectors.traces.rows import KernelNames, kernel_tables, of_all_ranks
from specprof.collectors.traces.spans import FORMATS
from specprof.collectors.traces.steps import PHASES, shared_steps, step_tables
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import ABSENT
from specprof.version import __version__

ATTACH = "record the server with `specprof attach`"


def read_traces(paths: Mapping[str, Path]) -> tuple[Tables, Facts]:
    """`paths` is keyed by the name that messages give each."""
    ranks = read_ranks(paths)
    first, shared = next(iter(ranks.values())), shared_steps(ranks)
    origin_ns = min(read.extent_ns[0] for read in ranks.values())
    profiles, steps = {}, {}
    for rank, read in ranks.items():
        later_ns = read.trace.base_ns - origin_ns
        numbers = {at: number for number, at in enumerate(shared[rank])}
        profiles[rank] = read.profile.renumbered(numbers, later_ns, keep_others=True)
        own = (read.outline.steps[at] for at in shared[rank])
        steps[rank] = [step._replace(start_ns=step.start_ns + later_ns) for step in own]

    step_count = min(map(len, shared.values()))
    members = dict.fromkeys(range(ABSENT, step_count), len(ranks))
    # A trace's world holds the ranks of every replica that its collectives can wait for.
    calls = match(of_all_ranks(profiles, "calls"), members, Facts(ranks=first.trace.world_size))
    calls = with_derived_sizes(calls, {}, None)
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
        tables |= step_tables(steps, stretches, sums, on_device, untimed, rank_count == 1)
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
