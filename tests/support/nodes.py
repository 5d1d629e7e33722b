"""The same steps as one recording, and as one for each node on its own clock."""

import random
from dataclasses import dataclass, field, replace

from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.attach.collector import NO_SCHEDULER
from specprof.collectors.channel.messages import Counts
from specprof.collectors.cluster.clock import earlier
from specprof.model.facts import Facts, Node
from specprof.recording.writer import KEPT_COLLECTIVES, Writer
from tests.support.recordings import MS, Step

S = 1000 * MS
TOY = Facts(engine="toy", version="1", method="ngram", draft_depth=3, device="cpu", ranks=2)


def run_of(requests=8, steps=12, ranks=2, seed=0, step=None, idle_ms=30, start_ns=1000 * S):
    """Identical requests, so keys repeat. Only their times differ. Counts have the rank None."""
    draw, events, now_ns, base = random.Random(seed).random, [], start_ns, step or Step(wait_ms=1)
    for _ in range(requests):
        for key in range(steps):
            one = replace(base, verify_ms=base.verify_ms + draw(), accepted=key % 4)
            timings = [(rank, one.timing(key, now_ns, rank, ranks)) for rank in range(ranks)]
            for _, timing in timings:  # all ranks leave a call together
                calls = timing.collectives
                calls[:, -2] = timings[0][1].collectives[:, -2:].sum(axis=1) - calls[:, -1]
            events.append([(None, one.counts(key, now_ns)), *timings])
            now_ns += one.step_ns
        now_ns += round(idle_ms * draw() * MS)
    return events


@dataclass
class Part:
    """What one node saw."""

    name: str
    ranks: list[int]
    ahead_ns: int = 0
    drift: float = 0
    steps: slice = field(default_factory=lambda: slice(None))
    dropped: tuple[int, ...] = ()
    has_scheduler: bool = True
    replica: int = 0
    kept_collectives: int = KEPT_COLLECTIVES
    port_pairs: tuple[int, ...] = (7,)

    def write(self, folder, events, facts=TOY, other_tables=None):
        assembler, path = Assembler(self.replica), folder / f"{self.name}.specprof"
        assembler.rank_count, assembler.has_scheduler = len(self.ranks), self.has_scheduler
        assembler.lacks_ranks = len(self.ranks) < facts.ranks
        first_rank = self.replica * facts.ranks
        if assembler.lacks_ranks or self.name != "whole":
            ranks = [first_rank + rank for rank in self.ranks]
            node = Node(
                self.name, ranks, wall_ahead_ns=-self.ahead_ns, port_pairs=[*self.port_pairs]
            )
            facts = replace(facts, nodes=[node])
        if not self.has_scheduler:
            facts = replace(facts, absent=dict.fromkeys(("counts", "step_ms"), NO_SCHEDULER))
        writer = Writer(path, kept_collectives=self.kept_collectives)
        for number, records in list(enumerate(events))[self.steps]:
            ahead_ns = self.ahead_ns + round(self.drift * (records[0][1].at_ns - 1000 * S))
            for rank, record in records if number not in self.dropped else ():
                if isinstance(record, Counts) and self.has_scheduler:
                    assembler.add_counts(earlier(record, -ahead_ns))
                elif rank in self.ranks:
                    assembler.add_timing(first_rank + rank, earlier(record, -ahead_ns))
            if number % 10 == 9:
                writer.append(assembler.take(), facts)
        assembler.finish()
        writer.append(assembler.take() | (other_tables or {}), facts)
        writer.close()
        return path
