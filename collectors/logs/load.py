"""What formats share that give a step's time through the requests running and the throughput."""

from __future__ import annotations

FROM_LOAD = "the requests running and the throughput in the log"
NAME_THE_SERVERS = "export one server's lines, or use JSON or CSV with the name of the pod"
NEEDS_RUNNING = "the lines lack the requests that were running; give them whole"
ROUNDING = 0.0051  # of two decimals
SILENCE_S = 30  # a restart takes longer
STEADY_WITHIN = 0.15


def steady_batch(running: int | None, before: int | None) -> int | None:
    """The requests in a window's steps, if the counts at its two ends can stand for all of it.

    It is whole, as it is stored, so that a step time made from it gives back the printed tok/s.
    """
    if not running or before is None or abs(running - before) > STEADY_WITHIN * running:
        return None
    return round((running + before) / 2)


class Changes:
    """Notices when a value differs from the last one that was known."""

    def __init__(self) -> None:
        self._last: object = None

    def to(self, value: object) -> bool:
        if value is None:
            return False
        last, self._last = self._last, value
        return last is not None and last != value
