"""From an engine's copier, through a real ring, to its tally."""

import tempfile

from specprof.collectors.channel.copies import Copies
from specprof.collectors.probe import ring
from specprof.collectors.probe.tracker import Tracker


class Copying:
    def __init__(self, core, tally, method):
        with tempfile.TemporaryFile() as file:
            file.truncate(ring.RING_OFFSET + 2**20)
            self._ring = ring.Ring(file.fileno())
        self.steps, self._tally, self._method = Tracker(self._ring, core), tally, method
        self.steps.describe(method=method, settings={})

    def counted(self):
        """The one result since the last call, and its notice."""
        (record,) = (body for kind, body in self._ring.read() if kind == ring.COPIES)
        return Copies(record, None).counted(self._tally, self._method)


def shape_of(counts):
    return counts.kind, counts.batch, counts.tokens, counts.context_tokens
