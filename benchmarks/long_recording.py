"""The size of a long recording, and what it costs to write and to report on.

The steps are synthetic: 8 ranks, 100 steps a second, batch 8 and 120 all-reduces a step, with
random durations. They go through the real assembler and writer. usage: [MINUTES]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from specprof.collectors.assembler import Assembler
from specprof.collectors.messages import COLLECTIVE
from specprof.recording.facts import Facts
from specprof.recording.writer import Writer
from tests.support.recordings import Step

RANKS, STEPS_PER_S, STEPS_PER_BLOCK = 8, 100, 25
STEP = Step(verify_ms=6, transfer_ms=3.1, calls=120, batch=8)
JITTER_NS = 20_000


def write(path, steps):
    """Returns the CPU time spent in specprof's own code."""
    random = np.random.default_rng(0)
    assembler, writer = Assembler(), Writer(path)
    assembler.rank_count = RANKS
    facts = Facts(engine="synthetic", method="ngram", draft_depth=3, ranks=RANKS)
    template, cpu_s = STEP.timing(0, 0, 0, RANKS), 0.0
    for key in range(steps):
        start_ns = (key + 1) * STEP.step_ns
        timings = []
        for noise in random.integers(JITTER_NS, size=(RANKS, STEP.calls, 2)):
            spans, calls = template.spans.copy(), template.collectives.copy()
            spans[:, 1:] += noise[:3] + np.array([start_ns, 0])
            calls[:, COLLECTIVE["start_ns"] :] += noise + np.array([start_ns, 0])
            begin_ns, end_ns = noise[3] + (start_ns, start_ns + STEP.step_ns)
            period = {"start_ns": int(begin_ns), "at_ns": int(end_ns)}
            timings.append(template._replace(key=key, spans=spans, collectives=calls, **period))
        counts = STEP.counts(key, start_ns)
        began_s = time.process_time()
        assembler.add_counts(counts)
        for rank, timing in enumerate(timings):
            assembler.add_timing(rank, timing)
        if (key + 1) % STEPS_PER_BLOCK == 0:
            writer.append(assembler.take(), facts)
        cpu_s += time.process_time() - began_s
    writer.close()
    return cpu_s


def main(minutes):
    steps = round(minutes * 60 * STEPS_PER_S)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.specprof")
        cpu_s = write(path, steps)
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "specprof", "report", "--json", path]
        )
        figures = {
            "report_s": round(time.perf_counter() - start, 1),
            "report_mb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000,
            "file_mb": path.stat().st_size // 10**6,
            "share_of_a_core_to_write": round(cpu_s / (minutes * 60), 3),
        }
    assert json.loads(output)["timed_steps"] == steps
    print(json.dumps(figures))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 60)
