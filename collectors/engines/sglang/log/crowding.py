"""Noticing that `Decode batch` lines come more often than one server could print them."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.collectors.logs.load import NAME_THE_SERVERS
from specprof.collectors.logs.runs import LogRun

SHORTEST_S = 10  # the stamps have whole seconds
SLOWEST_STEP_S = 0.25  # a line with slower ones has idle time in it, perhaps from before the log
MOST_BUSY = 1.5  # one server's steps fill the time at most once, and two servers' twice
SEVERAL_SERVERS = (
    "the lines come more often than one server prints them, unless its --decode-log-interval is "
    f"small. If they are of several servers, all figures are pooled; {NAME_THE_SERVERS}"
)


@dataclass(slots=True)
class Pace:
    """Of one replica's lines."""

    first_s: int
    last_s: int
    step_times_s: float = 0  # one for each line but the first, added up

    def add(self, at_s: int, step_s: float) -> None:
        self.last_s = at_s
        self.step_times_s += min(step_s, SLOWEST_STEP_S)

    def is_crowded(self, steps_a_line: int) -> bool:
        span_s = max(self.last_s - self.first_s, SHORTEST_S)
        return self.step_times_s * steps_a_line > MOST_BUSY * span_s


def note_pace(run: LogRun, replica: int | None, at_s: int, step_s: float) -> None:
    paces = run.state = run.state or {}
    if replica in paces and at_s >= paces[replica].first_s:
        paces[replica].add(at_s, step_s)
    else:  # its first line, or the first after midnight in a log without dates
        paces[replica] = Pace(at_s, at_s)


def note_if_crowded(run: LogRun, steps_a_line: int) -> None:
    if any(pace.is_crowded(steps_a_line) for pace in (run.state or {}).values()):
        run.add_notice(SEVERAL_SERVERS)
