"""The server rank by rank: who waits for whom, on which node, and in which replica."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby

from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.measure.link_use import LinkUse, RankTime, late_ranks
from specprof.analysis.observe.timed import Timed
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS
from specprof.recording.reader import Recording

NOTICEABLE_SHARE = 0.05  # of the step
MOST_RANKS = 4096


@dataclass(frozen=True)
class WaitedFor:
    ranks: list[int]  # several where they are about equally late, as on one slow node
    nodes: list[str]  # empty where the server is on one machine
    replica: int
    wait_ms: float  # how much longer the other ranks wait in a step, on average
    is_upper_bound: bool  # tracing may have added to it

    @property
    def name(self) -> str:
        return named_ranks(self.ranks) + f" on {', '.join(self.nodes)}" * bool(self.nodes)


@dataclass(frozen=True)
class ReplicaFigures:
    replica: int
    nodes: list[str]
    steps: int
    tokens_per_step: float | None
    budget: Budget | None


@dataclass(frozen=True)
class Ranks:
    link_use: LinkUse = field(default_factory=LinkUse)
    waited_for: list[WaitedFor] = field(default_factory=list)  # at most one for each replica
    by_replica: list[ReplicaFigures] = field(default_factory=list)  # empty for a single one
    missing: list[int] = field(default_factory=list)  # on nodes that were not recorded


def measure_ranks(recording: Recording, timed: Timed, budget: Budget | None, use: LinkUse) -> Ranks:
    facts = recording.facts
    if facts.has_windows:
        return Ranks(use)
    by_replica: defaultdict[int, list[RankTime]] = defaultdict(list)
    for each in use.by_rank if use.has_wait else ():
        by_replica[replica_of(each.rank, facts)].append(each)
    least_ms = NOTICEABLE_SHARE * budget.step_ms if budget and not use.is_total else None
    found = (_waited_for(facts, *item, use.wait_is_upper_bound) for item in by_replica.items())
    waited_for = [w for w in found if w and least_ms is not None and w.wait_ms >= least_ms]
    return Ranks(use, waited_for, _by_replica(recording, timed), _missing_ranks(facts))


def replica_of(rank: int, facts: Facts) -> int:
    return rank // facts.ranks if facts.ranks and facts.source is None else 0


def named_ranks(ranks: list[int]) -> str:
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])]
    spans = ", ".join(str(run[0]) + f"-{run[-1]}" * (len(run) > 1) for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {spans}"


def _waited_for(
    facts: Facts, replica: int, times: list[RankTime], is_upper_bound: bool
) -> WaitedFor | None:
    """A rank that was not recorded could be later than all of these."""
    late = late_ranks(times)
    if not late or len(times) < (facts.ranks or 0):
        return None
    others = [each for each in times if each not in late]
    late_ms, others_ms = (sum(t.wait_ms for t in some) / len(some) for some in (late, others))
    ranks = sorted(each.rank for each in late)
    nodes = list(dict.fromkeys(filter(None, map(facts.node_of, ranks))))
    return WaitedFor(ranks, nodes, replica, others_ms - late_ms, is_upper_bound)


def _by_replica(recording: Recording, timed: Timed) -> list[ReplicaFigures]:
    facts, steps = recording.facts, recording.steps
    if facts.replicas < 2:
        return []
    figures = []
    for replica in sorted(map(int, steps["replica"].dropna().unique()))[:MOST_ITEMS]:
        own = steps[(steps["replica"] == replica).fillna(False)]
        parts = {
            name: frame[frame["step"].isin(own["step"])]
            for name, frame in (("steps", timed.steps), ("collective_sums", timed.collective_sums))
        }
        request_steps = int(own["request_steps"].sum())
        figures.append(
            ReplicaFigures(
                replica,
                [
                    n.name
                    for n in facts.nodes
                    if any(replica_of(r, facts) == replica for r in n.ranks)
                ],
                len(own),
                1 + int(own["accepted"].sum()) / request_steps if request_steps > 0 else None,
                measure_budget(
                    replace(timed, steps=parts["steps"], collective_sums=parts["collective_sums"])
                ),
            )
        )
    return figures


def _missing_ranks(facts: Facts) -> list[int]:
    recorded, each = {rank for node in facts.nodes for rank in node.ranks}, facts.ranks or 0
    replicas = {replica_of(rank, facts) for rank in recorded} or {0}
    if not facts.nodes or each * len(replicas) > MOST_RANKS:
        return []
    return sorted({replica * each + at for replica in replicas for at in range(each)} - recorded)
