"""Lines that are read one at a time, and what their readers share."""

from __future__ import annotations

import re
from typing import NamedTuple

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.scan import Scanned


class Line(NamedTuple):
    kind: Kind
    place: int
    origin: float
    at_ns: float  # NaN without a time stamp
    values: dict[str, str]
    scanned: Scanned

    def integer(self, name: str) -> int | None:
        return int(self.values[name]) if name in self.values else None

    def number(self, name: str) -> float | None:
        return float(self.values[name].replace(",", ".")) if name in self.values else None


class Reader:
    """Of one server's lines."""

    engine: str | None = None

    def __init__(self, runs: Runs, origin: float) -> None:
        self._runs, self.origin = runs, origin
        self.run: Run | None = None

    def take(self, line: Line) -> None:
        raise NotImplementedError

    def end_run(self) -> None:
        """At a restart, and at the end of the log."""
        self.run = None

    def _current(self, line: Line) -> Run:
        if self.run is None or self.run.is_left_out:
            label = line.scanned.label(line.place)
            self.run = self._runs.start(Run(self.engine, line.origin, label, line.place, 0))
        self.run.last_place = line.place
        return self.run


def numbers_in(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d{1,15}(?:\.\d+)?", text)]
