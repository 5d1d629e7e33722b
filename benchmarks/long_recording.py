"""The size of a long recording, and what it costs to write, to report on and to export.

The steps are synthetic: 8 ranks, 100 steps a second, batch 8 and 120 all-reduces a step, with
random durations and acceptance. The first 20 seconds go through the real assembler and are then
repeated, through the real writer. A tenth as long a recording shows how the costs grow.
usage: [MINUTES]
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.support.commands import measured
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.channel.messages import COLLECTIVE
from specprof.model.facts import Facts
from specprof.recording.writer import KEPT_COLLECTIVES, Writer
from specprof.records import TABLES, StepKind
from tests.support.recordings import Step

RANKS, STEPS_PER_S, STEPS_PER_BLOCK, REAL_STEPS = 8, 100, 25, 2000
STEP = Step(verify_ms=6, transfer_ms=3.1, calls=120, batch=8)
FACTS = Facts(engine="synthetic", method="ngram", draft_depth=3, ranks=RANKS)
JITTER_NS = 2000
STEPS_A_REQUEST = 100
MOST_REPORT_S, MOST_REPORT_MB, MOST_EXPORT_GROWTH = 10, 1000, 1.25


def assembled_blocks():
    """Yields each block's tables, and the CPU time spent in specprof's own code."""
    random, assembler = np.random.default_rng(0), Assembler()
    assembler.rank_count = RANKS
    template, cpu_s = STEP.timing(0, 0, 0, RANKS), 0.0
    for key in range(REAL_STEPS):
        start_ns = (key + 1) * STEP.step_ns
        timings = []
        for noise in random.integers(JITTER_NS, size=(RANKS, STEP.calls, 2)):
            spans, calls = template.spans.copy(), template.collectives.copy()
            spans[:, 1:] += noise[:3] + np.array([start_ns, -JITTER_NS])
            calls[:, COLLECTIVE["start_ns"] :] += noise + np.array([start_ns, -JITTER_NS])
            begin_ns, end_ns = noise[3] + (start_ns, start_ns + STEP.step_ns)
            period = {"start_ns": int(begin_ns), "at_ns": int(end_ns)}
            timings.append(template._replace(key=key, spans=spans, collectives=calls, **period))
        group, age = divmod(key, STEPS_A_REQUEST)
        counts = replace(
            STEP,
            kind=StepKind.DECODE if age else StepKind.PREFILL,
            accepted=int(random.integers(STEP.drafted + 1)),
            first_request=group * STEP.batch,
            generated_tokens=3 * age,
            context_tokens=200 * (group + 1) + 3 * age,
        ).counts(key, start_ns)
        began_s = time.process_time()
        assembler.add_counts(counts)
        for rank, timing in enumerate(timings):
            assembler.add_timing(rank, timing)
        cpu_s += time.process_time() - began_s
        if (key + 1) % STEPS_PER_BLOCK == 0:
            yield {name: np.concatenate(rows) for name, rows in assembler.take().items()}, cpu_s
            cpu_s = 0.0


def later(table, rows, steps):
    by_name = dict.fromkeys(("start_ns", "result_ns"), steps * STEP.step_ns)
    by_name |= {"step": steps, "request": steps}
    return rows + [by_name.get(name, 0) for name in TABLES[table]]


def write(step_counts):
    """Takes the steps for each path. Returns the share of a core that the recorder would use."""
    blocks, assembling_s = zip(*assembled_blocks(), strict=True)
    for path, steps in step_counts.items():
        writer, writing_s = Writer(path), []
        first_kept = steps - KEPT_COLLECTIVES // (RANKS * STEP.calls) - 2 * STEPS_PER_BLOCK
        for first in range(0, steps, STEPS_PER_BLOCK):
            repeats, at = divmod(first, REAL_STEPS)
            tables = {
                name: [later(name, rows, repeats * REAL_STEPS)]
                for name, rows in blocks[at // STEPS_PER_BLOCK].items()
                if name != "collectives" or first >= first_kept  # the writer would drop the rest
            }
            began_s = time.process_time()
            writer.append(tables, FACTS)
            writing_s += [time.process_time() - began_s] * ("collectives" in tables)
        writer.close()
    return (np.mean(assembling_s) + np.mean(writing_s)) * STEPS_PER_S / STEPS_PER_BLOCK


def measure(*arguments):
    """The command's CPU time and peak memory, and its output."""
    run = measured(*arguments)
    return {"cpu_s": round(run.cpu_s, 1), "mb": int(run.peak_mb)}, run.output


def costs(path, steps):
    report, output = measure("report", "--json", path)
    assert json.loads(output)["steps"] == steps
    figures = {"file_mb": path.stat().st_size // 10**6, "report": report}
    trace = path.with_suffix(".json")
    for name, period in (("export", ()), ("export_last_5_s", ("--from", "-5"))):
        figures[name] = measure("export", path, "-o", trace, *period)[0]
        figures[name]["trace_mb"] = trace.stat().st_size // 10**6
        trace.unlink()
    return figures


def main(minutes):
    blocks = round(minutes * 60 * STEPS_PER_S / STEPS_PER_BLOCK / 10)
    with tempfile.TemporaryDirectory() as folder:
        step_counts = {Path(folder, f"{n}.specprof"): n * blocks * STEPS_PER_BLOCK for n in (1, 10)}
        # A child's peak memory starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as elsewhere:
            share = elsewhere.submit(write, step_counts).result()
        tenth, whole = (costs(path, steps) for path, steps in step_counts.items())
    growth = {
        verb: {unit: round(whole[verb][unit] / tenth[verb][unit], 2) for unit in ("cpu_s", "mb")}
        for verb in ("report", "export")
    }
    figures = {"share_of_a_core_to_write": round(share, 3), "a_tenth": tenth, "whole": whole}
    print(json.dumps(figures | {"growth": growth}, indent=1))
    return (
        whole["report"]["cpu_s"] < MOST_REPORT_S
        and whole["report"]["mb"] < MOST_REPORT_MB
        and growth["export"]["mb"] < MOST_EXPORT_GROWTH
        and all(ratio <= 10 for ratios in growth.values() for ratio in ratios.values())
    )


if __name__ == "__main__":
    sys.exit(0 if main(float(sys.argv[1]) if len(sys.argv) > 1 else 60) else 1)
