"""What `--from` and `--to` ask for, in every verb that has them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from specprof.errors import SpecprofError

NS_PER_S = 1e9

TimeRange = tuple[float | None, float | None]  # seconds; a negative one counts back from the end


@dataclass(frozen=True)
class Excerpt:
    """The part of a source that a range came to, in seconds from the source's start."""

    from_s: float
    to_s: float
    whole_s: float


def limits_ns(time_range_s: TimeRange, first_ns: int, last_ns: int) -> tuple[float, float]:
    def at_ns(seconds: float | None, default_ns: float) -> float:
        if seconds is None:
            return default_ns
        return max((last_ns if seconds < 0 else first_ns) + round(seconds * NS_PER_S), first_ns)

    start_ns, end_ns = at_ns(time_range_s[0], first_ns), at_ns(time_range_s[1], math.inf)
    if end_ns <= start_ns:
        is_reversed = None not in time_range_s
        raise nothing_there(first_ns, last_ns, "--from is not before --to" if is_reversed else "")
    return start_ns, end_ns


def nothing_there(first_ns: int, last_ns: int, cause: str = "") -> SpecprofError:
    return SpecprofError(
        f"{cause or 'nothing was recorded in that time range'}. The source goes from 0 to "
        f"{(last_ns - first_ns) / NS_PER_S:,.3f} s: change --from and --to."
    )
