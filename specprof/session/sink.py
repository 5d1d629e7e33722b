"""A sink is where a live run's rows go: the recording, the metrics, or the lines on the screen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from specprof.errors import SpecprofError
from specprof.model.commands import Command, CommandStatus
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables


class Update(NamedTuple):
    """The rows of one poll, and how the collector stood after it. `Collector` explains each."""

    tables: Tables
    facts: Facts  # only those of the last update say why the run `ended`
    state: State
    cause: str = ""
    rank_count: int = 0
    may_be_loading: bool = False
    statuses: Sequence[CommandStatus[Command]] = ()


class Ending(NamedTuple):
    reason: str  # it is stored in the recording
    error: SpecprofError | None = None


class Sink(ABC):
    """It is called on the recorder's thread. If that waits for 8 s, the probes leave."""

    @abstractmethod
    def take(self, update: Update) -> Ending | None:
        """An Ending asks for the run to end. The sink still gets the last update."""

    def close(self) -> None:  # noqa: B027
        """No more updates will come."""
