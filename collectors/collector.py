"""What the recorder needs from anything that watches a server."""

from __future__ import annotations

from typing import Protocol

from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables


class Collector(Protocol):
    state: State
    cause: str  # of SERVER_GONE or FAILED; while LOADING, what is awaited, if that is known
    facts: Facts

    @property
    def rank_count(self) -> int: ...

    @property
    def has_ended(self) -> bool: ...

    def poll(self) -> Tables:
        """Take the new rows of each table. The recorder calls this four times a second."""

    def detach(self) -> Tables:
        """Leave the server as it was, and take the last rows."""
