"""From the nodes' recordings to one file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from specprof.collectors.attach.local import FOUND_HERE
from specprof.collectors.hardware.nodes import joined_hardware
from specprof.collectors.merging.kernels import MergedKernels, merge_kernels
from specprof.collectors.merging.node_recordings import NodeRecording, check_mergeable
from specprof.collectors.merging.replica_parts import (
    BY_STEPS,
    BY_WALL_CLOCK,
    REFERENCE,
    Replica,
    match_replicas,
)
from specprof.collectors.merging.samples import merge_samples
from specprof.collectors.merging.steps import MergedSteps
from specprof.model.facts import BurstFacts, ContinuousFacts, Facts, Node
from specprof.recording.stores import Appears, FileStore
from specprof.recording.stream import Stream
from specprof.recording.writer import Writer
from specprof.redaction import plain_text
from specprof.version import __version__

BATCH_STEPS = 8192
LARGE_WALL_GAP_S = 1.0
TRACED_APART = (
    "the nodes traced no step that can be matched, so their transfer is an upper bound; "
    "attach on every node before the traffic starts, or use --ray"
)
RATE_BY_WALL_CLOCKS = (
    "tok/s over all replicas is an estimate, which takes the nodes' wall clocks to agree; "
    "each replica's own figures are measured"
)
WORST_OF = {"share": min, "cupti": min, "slowdown": max, "cost": max, "stall_ms": max}
BURST_GONE = "its steps are not in the merged recording: it came too early, or a size cap took them"


def merge_recordings(
    streams: Sequence[Stream],
    output: Path,
    overwrite: bool = False,
    advance: Callable[[float, float | None], None] = lambda done, total: None,
) -> Facts:
    """The output appears only once it is whole."""
    recordings = [NodeRecording(stream) for stream in streams]
    check_mergeable(recordings)
    replicas = match_replicas(recordings)
    recordings.sort(key=lambda each: each.ranks)
    steps, kernels = MergedSteps(replicas), merge_kernels(replicas, recordings[0].facts)
    facts = _facts(recordings, replicas, kernels)
    store = FileStore(output, overwrite, appears=Appears.WHEN_SAVED)
    with closing(Writer(store)) as writer:
        for start in range(0, steps.count, BATCH_STEPS):
            writer.append(steps.tables(range(start, start + BATCH_STEPS)), facts)
            advance(min(start + BATCH_STEPS, steps.count), steps.count)
        facts = facts.updated({"notices": [*_about_steps(steps), *facts.notices]})
        writer.append(kernels.tables | merge_samples(recordings, replicas), facts)
        store.save()
    return facts


def _facts(
    recordings: Sequence[NodeRecording], replicas: Sequence[Replica], kernels: MergedKernels
) -> Facts:
    lead, nodes = replicas[0][0].recording, _nodes(recordings)
    every = [each.facts for each in recordings]
    absent = {name: why for facts in every for name, why in facts.absent.items()}
    gpus = {
        rank: gpu
        for node, facts in zip(nodes, every, strict=True)
        for rank, gpu in zip(node.ranks, facts.gpus, strict=False)
    }
    continuous = _continuous(every, kernels.steps)
    counting = {replica[0].recording for replica in replicas}
    return replace(
        lead.facts,
        notices=_notices(recordings, lead, nodes, kernels),
        absent={name: why for name, why in absent.items() if name not in ("counts", "step_ms")},
        lost_steps=max(
            sum(each.facts.lost_steps for each in counting), *(facts.lost_steps for facts in every)
        ),
        trimmed_steps=0,
        specprof_version=__version__,
        replicas=len(replicas),
        nodes=nodes,
        gpus=[gpu for _, gpu in sorted(gpus.items())],
        hardware=joined_hardware(nodes, [facts.hardware for facts in every]),
        cpu_problem=next((f.cpu_problem for f in every if f.cpu_problem), lead.facts.cpu_problem),
        kernels=kernels.kernel_names,
        burst={} if continuous.get("steps") else _burst(every, lead.facts, kernels.steps),
        continuous=continuous,
    )


def _notices(
    recordings: Sequence[NodeRecording],
    lead: NodeRecording,
    nodes: list[Node],
    kernels: MergedKernels,
) -> list[str]:
    notices = [text for each in recordings for text in each.facts.notices if FOUND_HERE not in text]
    if kernels.is_apart:
        notices.append(TRACED_APART)
    if any(node.clock_from == BY_WALL_CLOCK for node in nodes):
        notices.append(RATE_BY_WALL_CLOCKS)
    named = list(zip(nodes, recordings, strict=True))
    notices += [f"{node.name}'s file was damaged" for node, each in named if each.stream.damaged]
    for node, each in named:
        gap_s = (each.wall_offset_ns(lead) - each.clock_offset_ns) / 1e9
        if each.clock_from == BY_STEPS and abs(gap_s) > LARGE_WALL_GAP_S:
            notices.append(
                f"the steps of {node.name} match, but its wall clock is {abs(gap_s):,.1f} s off. "
                "If the clocks are right, these are two runs of the same requests"
            )
    return list(dict.fromkeys(notices))


def _burst(every: Sequence[Facts], lead: Facts, steps: int) -> BurstFacts:
    burst = next((facts.burst for facts in every if facts.burst.get("steps")), None)
    if burst is None:
        return lead.burst
    return burst | {"steps": steps} if steps else burst | {"steps": 0, "problem": BURST_GONE}


def _continuous(every: Sequence[Facts], steps: int) -> ContinuousFacts:
    """Each node paced itself. The worst figure stands for the server."""
    told: list[Mapping[str, Any]] = [facts.continuous for facts in every if facts.continuous]
    if not told:
        return {}
    merged = {
        "steps": steps if any(own.get("steps") for own in told) else 0,
        "problem": next((own["problem"] for own in told if own.get("problem")), ""),
    }
    for name, worst in WORST_OF.items():
        merged[name] = worst((own[name] for own in told if name in own), default=None)
    return Facts().updated({"continuous": merged}).continuous


def _nodes(recordings: Sequence[NodeRecording]) -> list[Node]:
    """Containers on one machine may have one name, so then each goes by its file's too."""
    names = [each.node.name for each in recordings]
    file_names = [each.stream.path.name for each in recordings]
    if len(set(file_names)) < len(recordings):
        file_names = [each.name for each in recordings]
    return [
        Node(
            f"{name} ({plain_text(file_name)})" if names.count(name) > 1 else name,
            each.ranks,
            clock_offset_ns=each.clock_offset_ns,
            clock_error_ns=0 if each.clock_from == REFERENCE else each.clock_error_ns,
            clock_from=each.clock_from,
        )
        for each, name, file_name in zip(recordings, names, file_names, strict=True)
    ]


def _about_steps(steps: MergedSteps) -> list[str]:
    reasons = {
        "not every node recorded them": steps.unshared,
        "a node had dropped their single collectives for newer ones": steps.without_calls,
    }
    return [
        f"{count:,} of {steps.count:,} steps are counted but not timed: {reason}"
        for reason, count in reasons.items()
        if count
    ]
