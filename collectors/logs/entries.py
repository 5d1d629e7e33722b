"""A known line as it was found in a text."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.prefix import Prefix


@dataclass(slots=True, eq=False)
class Entry:
    line: Line
    values: Values
    prefix: Prefix
    place: int = 0  # how many known lines were printed before it
