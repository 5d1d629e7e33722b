"""A stand-in for a server of 8 ranks at 200 steps a second, under the real recorder and dashboard.

Each step has batch 8 and 120 all-reduces a rank. As a program it records into FILE, and shows it.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from specprof.analysis.references import References
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.channel.messages import COLLECTIVE
from specprof.collectors.collector import Collector
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.recording.writer import KEPT_COLLECTIVES, Writer
from specprof.records import TABLES
from specprof.session.analyser import Analyser
from specprof.session.live.options import RecordOptions
from specprof.session.live.run import LiveRun
from specprof.session.signals import stop_signals
from specprof.session.sinks import recording
from tests.support.recordings import Step

RANKS, STEPS_PER_S, STEPS_PER_BLOCK = 8, 200, 50
STEP = Step(verify_ms=2.1, transfer_ms=2, calls=120, batch=8)
FACTS = Facts(engine="synthetic", method="eagle", draft_depth=3, ranks=RANKS)
ANALYSER = Analyser(3000.0, References())
JITTER_NS = 5000
REQUEST_STEPS = 200


class Steps:
    """Makes the records that probes would send, and matches them with the real assembler."""

    def __init__(self):
        self.count, self._assembler = 0, Assembler()
        self._assembler.rank_count = RANKS
        self._random, self._template = np.random.default_rng(0), STEP.timing(0, 0, 0, RANKS)

    def take(self, count):
        for key in range(self.count, self.count + count):
            start_ns, age = (key + 1) * STEP.step_ns, key % REQUEST_STEPS
            step = replace(
                STEP,
                accepted=int(self._random.integers(4)),
                first_request=key // REQUEST_STEPS * STEP.batch,
                generated_tokens=2 * age,
                context_tokens=500 + 2 * age,
            )
            self._assembler.add_counts(step.counts(key, start_ns))
            for rank, noise in enumerate(self._random.integers(JITTER_NS, size=(RANKS, 120))):
                spans, calls = self._template.spans.copy(), self._template.collectives.copy()
                spans[:, 1] += start_ns
                calls[:, COLLECTIVE["start_ns"]] += start_ns
                calls[:, COLLECTIVE["duration_ns"]] -= noise
                period = {"start_ns": start_ns, "at_ns": start_ns + STEP.step_ns}
                timing = self._template._replace(key=key, spans=spans, collectives=calls, **period)
                self._assembler.add_timing(rank, timing)
        self.count += count
        return self._assembler.take()


def write_history(writer, seconds):
    """Quickly: one second is assembled, and repeated later and later."""
    made = Steps()
    blocks = [made.take(STEPS_PER_BLOCK) for _ in range(STEPS_PER_S // STEPS_PER_BLOCK)]
    kept_s = KEPT_COLLECTIVES / (STEPS_PER_S * RANKS * STEP.calls) + 1
    for second in range(seconds):
        for block in blocks:
            # The writer would drop older single calls anyway.
            names = [name for name in block if name != "collectives" or second >= seconds - kept_s]
            writer.append({name: later(name, block[name], second) for name in names}, FACTS)


def later(table, arrays, seconds):
    if not arrays:
        return arrays
    by = {"step": STEPS_PER_S, "request": STEP.batch, "start_ns": 10**9, "result_ns": 10**9}
    return [np.concatenate(arrays) + [seconds * by.get(name, 0) for name in TABLES[table]]]


class Server(Collector):
    """It has a minute of steps behind it, so that the default window is full."""

    rank_count = RANKS
    HISTORY_S = 60

    def __init__(self):
        super().__init__(State.RECORDING, FACTS)
        self._steps, self._began = Steps(), None

    def _poll(self):
        self._began = self._began or time.monotonic()
        due = int((time.monotonic() - self._began) * STEPS_PER_S) - self._steps.count
        rows = self._steps.take(due)
        return {name: later(name, arrays, self.HISTORY_S) for name, arrays in rows.items()}

    def _detach(self):
        return {}


class WriterWithHistory(Writer):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        write_history(self, Server.HISTORY_S)


if __name__ == "__main__":
    recording.Writer = WriterWithHistory
    with stop_signals() as stop:
        options = RecordOptions(Path(sys.argv[1]), headless=False)
        sys.exit(LiveRun(options, ANALYSER).record(Server(), stop))
