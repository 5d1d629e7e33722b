"""What some traces leave unmeasured or estimated, as the sentences that their recording keeps."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from specprof.collectors.engines.outline import Outline
from specprof.collectors.engines.registry import ENGINES, titles
from specprof.collectors.traces.events import FORMATS
from specprof.collectors.traces.ranks import RankTrace
from specprof.collectors.traces.step_times import PHASES
from specprof.records import ABSENT

ATTACH = "record the server with `specprof attach`"
BY_ORDER = "the order of the graphs and kernels, since the traces do not mark this phase"
UNSTATED_KINDS = (
    "the traces do not say which steps decode, so those over twice the median are "
    "left out as prefill or idle time"
)
HIDDEN_IN_GRAPHS = (
    "Nsight did not trace the kernels inside CUDA graphs, all-reduces included; profile again with "
    "`--cuda-graph-trace=node`"
)


def absent(read: RankTrace, hides_graphs: bool) -> dict[str, str]:
    outline = read.outline
    more = f"{outline.more_phases}, or {ATTACH}" if outline.more_phases else ATTACH
    reasons = {
        "counts": f"a trace does not say what was drafted, accepted or delivered; {ATTACH}",
        "step_ms": _why_untimed(read),
        "collectives": "the traces have no all-reduce of a known family in the model's steps",
    } | {phase.name.lower(): f"the traces do not mark this phase; {more}" for phase in PHASES}
    if any(step.batch == ABSENT for step in outline.steps):
        reasons["batch"] = "the traces do not say how many requests a step holds"
    if not outline.states_kinds:
        reasons["prefill_share"] = "the traces do not say which steps hold prompts"
    if hides_graphs:
        reasons |= dict.fromkeys(("collectives", "graph_kernels"), HIDDEN_IN_GRAPHS)
    return reasons


def _why_untimed(read: RankTrace) -> str:
    if not read.outline.steps:
        engines = titles(ENGINES[name] for name in FORMATS)
        return f"the traces mark no step of {engines}"
    if read.profile.stretches.empty:
        return "no kernel could be matched with a launch in a step; trace the CUDA calls too"
    return (
        "a decode step is timed up to the next, and no two whole ones follow each other; "
        "trace more steps"
    )


def estimated(outline: Outline) -> dict[str, str]:
    origins = {}
    if not outline.states_kinds:
        names = ("step_ms", *(phase.name.lower() for phase in PHASES if phase in outline.phases))
        origins = dict.fromkeys(
            names, "the steps that seem to decode, since the traces do not say which do"
        )
    return origins | {phase.name.lower(): BY_ORDER for phase in sorted(outline.estimated)}


def _of_outline(outline: Outline) -> list[str]:
    names = ", ".join(phase.name.lower() for phase in sorted(outline.estimated))
    by_order = f"estimated from the order of the graphs and kernels, as nothing marks them: {names}"
    notices = {by_order: names, UNSTATED_KINDS: not outline.states_kinds}
    return [text for text, applies in notices.items() if applies]


def notices(ranks: Mapping[int, RankTrace], calls: pd.DataFrame, step_count: int) -> list[str]:
    reads = list(ranks.values())
    world_size = reads[0].trace.world_size or 0
    unshared = max(len(read.outline.steps) for read in reads) - step_count
    malformed = sum(read.trace.malformed_events for read in reads)
    totals = pd.concat([read.profile.totals for read in reads])
    lost = int(totals["lost_launches"].sum())
    stray = int(totals.loc[totals["step"] != ABSENT, "stray_kernels"].sum())
    is_shortened = any(len(r.profile.kernels) < r.profile.totals["kernels"].sum() for r in reads)
    applying = {
        "the profiler slows the steps that it traces, and skews the waiting between ranks": True,
        reads[0].outline.notice: bool(reads[0].outline.notice),
        **dict.fromkeys(_of_outline(reads[0].outline), True),
        HIDDEN_IN_GRAPHS: any(read.trace.hides_graphs for read in reads),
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
    return [text for text, applies in applying.items() if applies]
