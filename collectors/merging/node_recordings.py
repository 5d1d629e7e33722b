"""The recordings to merge, and the reasons to refuse them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from specprof.collectors.engines.engine import Hint
from specprof.collectors.engines.registry import hint
from specprof.errors import SpecprofError
from specprof.model.facts import MOST_NODE_ITEMS, Facts, Node
from specprof.model.tables import Columns, joined
from specprof.model.untrusted import MOST_ITEMS
from specprof.recording.stream import EVERY_STEP, Stream

RECORD_AGAIN = "Run `specprof attach --pid` on each node of one server, at the same time."


@dataclass(eq=False)
class NodeRecording:
    """What one node recorded, and how its ranks and its clock stand in the merged recording."""

    stream: Stream
    ranks: list[int] = field(default_factory=list)
    clock_offset_ns: int = 0
    clock_error_ns: int | None = None
    clock_from: str = ""

    @property
    def name(self) -> str:
        return str(self.stream.path)

    @property
    def facts(self) -> Facts:
        return self.stream.facts

    @property
    def node(self) -> Node:
        return self.facts.nodes[0]

    @property
    def is_counted(self) -> bool:
        return "counts" not in self.facts.absent

    @cached_property
    def first_whole_step(self) -> int:
        """Before it, the single collectives have given way to newer ones."""
        return self.stream.first_step_with_every_call() or 0

    def wall_offset_ns(self, reference: NodeRecording) -> int:
        """Of its monotonic clock, if the two wall clocks agree."""
        return (reference.node.wall_ahead_ns or 0) - (self.node.wall_ahead_ns or 0)

    def table(self, name: str, steps: range = EVERY_STEP) -> Columns:
        return joined(name, list(self.stream.batches(name, steps)))


def check_mergeable(recordings: Sequence[NodeRecording]) -> None:
    if len(recordings) > MOST_ITEMS:
        raise SpecprofError(f"specprof merges at most {MOST_ITEMS} recordings.")
    for each in recordings:
        if each.facts.source is not None:
            raise SpecprofError(f"{each.name} has no single steps of a rank. {RECORD_AGAIN}")
    for a, b in combinations(recordings, 2):
        if difference := _difference(a.facts, b.facts):
            raise different_runs(a, b, difference)
    for each in recordings:
        if problem := _why_unmergeable(each):
            raise SpecprofError(f"{each.name} cannot be merged: {problem}")
    if not any(each.is_counted for each in recordings):
        raise SpecprofError(
            "none of these recordings has the scheduler, which counts the tokens. Add that of "
            f"the node on which {hint(Hint.SCHEDULER_PROCESS)} runs."
        )


def check_connected(recordings: Sequence[NodeRecording]) -> None:
    """The ranks of one server keep their connections to each other until it ends."""
    if not all(0 < len(each.node.port_pairs) < MOST_NODE_ITEMS for each in recordings):
        return
    reached, rest = set(recordings[0].node.port_pairs), list(recordings[1:])
    while near := [each for each in rest if reached.intersection(each.node.port_pairs)]:
        rest = [each for each in rest if each not in near]
        reached = reached.union(*(each.node.port_pairs for each in near))
    if rest:
        raise different_runs(
            recordings[0], rest[0], "their processes had no connection to each other"
        )


def different_runs(a: NodeRecording, b: NodeRecording, why: str) -> SpecprofError:
    return SpecprofError(f"{a.name} and {b.name} are of different runs: {why}. {RECORD_AGAIN}")


def _difference(a: Facts, b: Facts) -> str:
    """Not the model's name, since its folder can differ between nodes."""
    first, second = (
        {"engine": f.engine, "version": f.version, "number of ranks": f.ranks, **f.settings}
        for f in (a, b)
    )
    for name, value in first.items():
        if None not in (value, second.get(name)) and value != second[name]:
            return f"their {name} is {value} and {second[name]}"
    return ""


def _why_unmergeable(each: NodeRecording) -> str:
    nodes = each.facts.nodes
    if len(nodes) > 1 or any(node.clock_from for node in nodes):
        return "it is merged already, or made with --ray. Give the nodes' own recordings, at once."
    if not any(each.stream.batches("steps")):
        return f"it has no step. {RECORD_AGAIN} The server needs traffic meanwhile."
    if not nodes:
        return (
            "it has every rank of its server already, or an earlier specprof made it. "
            f"{RECORD_AGAIN}"
        )
    return ""
