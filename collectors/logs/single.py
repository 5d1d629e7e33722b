"""A line that is read on its own, unlike the millions that are read as columns."""

from __future__ import annotations

from typing import NamedTuple

from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.scan import Scanned


class Line(NamedTuple):
    kind: Kind
    place: int
    origin: float
    values: dict[str, str]
    scanned: Scanned
