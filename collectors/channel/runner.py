"""How a command is carried out through the probes of a server's ranks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.collector import C, Runner
from specprof.model.facts import Facts
from specprof.model.tables import Tables


class ProbeRunner(Runner[C], ABC):
    """The collector calls every runner, whether or not it has a command."""

    @property
    def is_awaited(self) -> bool:
        """Whether the probes should stay for a moment, because its result is on its way."""
        return False

    def see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        """Once every rank has reported it."""

    @abstractmethod
    def poll(self, ranks: Mapping[int, Channel], facts: Facts) -> tuple[Tables, Facts]:
        """While every process is hooked: give the probes their orders, and take the results."""

    def call_off(self) -> None:
        """The probes are about to leave."""

    @abstractmethod
    def finish(self, facts: Facts) -> tuple[Tables, Facts]:
        """Once the probes have left: use what has arrived."""
