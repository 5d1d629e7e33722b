"""A collector that watches no server."""

from specprof.collectors.collector import Collector, Runner
from specprof.model.facts import Facts
from specprof.model.state import State


class ScriptedCollector(Collector):
    """It takes commands of the given kinds, and each poll gives the next of `polls`."""

    def __init__(self, *kinds, polls=(), state=State.RECORDING):
        super().__init__(state, Facts("toy"))
        self.runners = self._runners = {kind: Runner() for kind in kinds}
        self.is_detached, self._polls = False, iter(polls)

    def _poll(self):
        return next(self._polls, {})

    def _detach(self):
        self.is_detached = True
        return {}
