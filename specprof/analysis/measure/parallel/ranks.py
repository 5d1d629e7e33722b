"""The server rank by rank: who waits for whom, on which node, and in which replica."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean

from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.parallel.link_use import LinkUse, RankTime, measure_link_use
from specprof.analysis.measure.parallel.replicas import (
    ReplicaFigures,
    measure_replicas,
    replica_of,
    rows_by_replica,
)
from specprof.analysis.measure.parallel.uneven import Uneven, find_uneven
from specprof.analysis.observe.observations import Observations
from specprof.analysis.references import References
from specprof.model.figure import Absent, Bound, Known, unless_absent

NOTICEABLE_SHARE = 0.05  # of the step
MOST_LISTED_RANKS = 4096


@dataclass(frozen=True)
class WaitedFor:
    ranks: list[int]  # several where they are about equally late, as on one slow node
    nodes: list[str]  # empty where the server is on one machine
    replica: int
    wait_ms: Known  # how much longer the other ranks wait in a step, on average


@dataclass(frozen=True)
class Ranks:
    link_use: LinkUse
    waited_for: list[WaitedFor] = field(default_factory=list)  # at most one for each replica
    by_replica: list[ReplicaFigures] = field(default_factory=list)  # empty for a single one
    missing: list[int] = field(default_factory=list)  # on nodes that were not recorded
    uneven: Uneven | None = None


def measure_ranks(seen: Observations, budget: Budget, good: References) -> Ranks:
    use = measure_link_use(seen, good)
    if budget.has_unknown_collectives and not isinstance(use.by_rank, Absent):
        use = replace(use, by_rank=list(map(_without_unknown_collectives, use.by_rank)))
    rows = rows_by_replica(seen)
    replicas, uneven = measure_replicas(seen, rows, budget), find_uneven(seen, rows)
    if not seen.source.has_single_steps:
        return Ranks(use, by_replica=replicas, uneven=uneven)
    return Ranks(use, _waited_for(seen, use, budget), replicas, _missing_ranks(seen), uneven)


def _without_unknown_collectives(time: RankTime) -> RankTime:
    bound = time.transfer_ms.bound or Bound.AT_LEAST
    return replace(time, transfer_ms=time.transfer_ms.bounded(bound))


def late_ranks(times: list[RankTime]) -> list[RankTime]:
    """Those that clearly wait less than the rest, and so arrive last. At most half of them."""
    ordered = sorted(times, key=_wait_ms)
    gaps_ms = {}
    for count, (late, early) in enumerate(pairwise(ordered[: len(ordered) // 2 + 1]), 1):
        gap_ms = _wait_ms(early) - _wait_ms(late)
        if gap_ms > max(_wait_ms(early) / 2, late.transfer_ms.value / 20):
            gaps_ms[count] = gap_ms
    return ordered[: max(gaps_ms, key=gaps_ms.__getitem__, default=0)]


def _wait_ms(time: RankTime) -> float:
    return time.wait_ms.value or 0


def _waited_for(seen: Observations, use: LinkUse, budget: Budget) -> list[WaitedFor]:
    if budget.step_ms.value is None or use.is_total:
        return []
    by_replica: defaultdict[int, list[RankTime]] = defaultdict(list)
    for each in unless_absent(use.by_rank) or ():
        by_replica[replica_of(each.rank, seen)].append(each)
    bound, found = Bound.AT_MOST if use.tracing_may_add_wait else None, []
    for replica, times in by_replica.items():
        late = late_ranks(times)
        # A rank that was not recorded could be later than all of these.
        if not late or len(times) < (seen.facts.ranks or 0):
            continue
        others = [each for each in times if each not in late]
        wait_ms = fmean(map(_wait_ms, others)) - fmean(map(_wait_ms, late))
        if wait_ms >= NOTICEABLE_SHARE * budget.step_ms.value:
            ranks = sorted(each.rank for each in late)
            nodes = list(dict.fromkeys(filter(None, map(seen.facts.node_of, ranks))))
            wait = Known(wait_ms, seen.timed.collectives_origin, bound)
            found.append(WaitedFor(ranks, nodes, replica, wait))
    return found


def _missing_ranks(seen: Observations) -> list[int]:
    facts = seen.facts
    recorded, each = {rank for node in facts.nodes for rank in node.ranks}, facts.ranks or 0
    replicas = {replica_of(rank, seen) for rank in recorded} or {0}
    if not facts.nodes or each * len(replicas) > MOST_LISTED_RANKS:
        return []
    return sorted({replica * each + at for replica in replicas for at in range(each)} - recorded)
