"""Whether a trial has halved the server's throughput.

The yardstick is the trial's own steps at the server's length. They met the same traffic, which
steps from before the trial did not.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from specprof.collectors.channel.messages import REQUEST, Counts, TrialLabel
from specprof.records import ABSENT, StepKind

LEAST_SHARE = 0.5
SHORTEST_NS = 2 * 10**9  # in less time, one pause of the machine would look like a halving
KEPT_ROUNDS = 8
FEWEST_ROUNDS_FOR_TOKENS = 4  # in fewer, one easy stretch of text would look like one


@dataclass
class Work:
    """Each request counts its step's time, so that a changing load moves no rate much."""

    request_steps: int = 0
    request_ns: int = 0
    delivered: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            self.request_steps + other.request_steps,
            self.request_ns + other.request_ns,
            self.delivered + other.delivered,
        )


@dataclass
class Round:
    number: int
    ns: int = 0
    whole: Work = field(default_factory=Work)
    at_own_length: Work = field(default_factory=Work)


class ThroughputGuard:
    def __init__(self) -> None:
        self.has_halved = False
        self._rounds: deque[Round] = deque()

    def see(self, counts: Counts, label: TrialLabel) -> None:
        if not self._rounds or self._rounds[-1].number != label.round:
            self.has_halved |= self._kept_share() < LEAST_SHARE
            self._begin(label.round)
        if counts.kind != StepKind.DECODE or counts.previous_at_ns == ABSENT:
            return
        step_ns, requests = counts.at_ns - counts.previous_at_ns, len(counts.requests)
        delivered = int(counts.requests[:, REQUEST["delivered"]].sum())
        work, latest = Work(requests, requests * step_ns, delivered), self._rounds[-1]
        latest.ns += step_ns
        latest.whole += work
        if label.is_settled and label.length == label.own_length:
            latest.at_own_length += work

    def _begin(self, number: int) -> None:
        rounds = self._rounds
        while len(rounds) >= KEPT_ROUNDS and self._ns - rounds[0].ns >= SHORTEST_NS:
            rounds.popleft()
        rounds.append(Round(number))

    @property
    def _ns(self) -> int:
        return sum(each.ns for each in self._rounds)

    def _kept_share(self) -> float:
        """Of the throughput, over the latest rounds. 1 while that cannot be told."""
        whole = sum((each.whole for each in self._rounds), Work())
        own = sum((each.at_own_length for each in self._rounds), Work())
        if self._ns < SHORTEST_NS or whole.request_ns <= 0 or not own.delivered:
            return 1
        if len(self._rounds) < FEWEST_ROUNDS_FOR_TOKENS:  # shorter drafts give no more tokens
            return whole.request_steps / whole.request_ns * own.request_ns / own.request_steps
        return whole.delivered / whole.request_ns * own.request_ns / own.delivered
