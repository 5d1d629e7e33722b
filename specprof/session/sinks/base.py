"""What the recorder asks of every sink."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables


class Ending(NamedTuple):
    reason: str  # it is stored in the recording
    error: SpecprofError | None = None


class Sink(ABC):
    """It is called on the recorder's thread. If that waits for 8 s, the probes leave."""

    @abstractmethod
    def take(self, tables: Tables, facts: Facts, state: State) -> Ending | None:
        """The rows of one poll. Only the facts of the last call say why the run `ended`.

        An Ending asks for the run to end. The sink still gets that last call.
        """

    def close(self) -> None:  # noqa: B027
        """No more rows will come."""
