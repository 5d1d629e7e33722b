"""What `--kernels continuous` takes from a server on the simulated runtime, and from its machine.

python -m benchmarks.continuous_cost [--ranks 8] [--seconds 60]

The cost of tracing is planted, so this shows how well specprof keeps to its budget. What a real
CUPTI costs, only `specprof doctor --self-test` can tell.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

import specprof
from benchmarks.support.results import show
from specprof.collectors.processes import cpu_time_s
from tests.support.continuous import assert_every_traced_step_is_as_planted, serving
from tests.support.simulated import simulated_server

LAYERS = 160  # each with an all-reduce
PLAN = {"layers": LAYERS, "verify_ms": 12, "transfer_us": 30, "slow_ms": 1, "steps_ahead": 8}
STEP_US, KERNELS = 21_100, 3 * LAYERS + 7
CAP_MB = 1


def resident_mb(process):
    """Without the rings, whose size is fixed."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def measure(server, path, slowdown, seconds):
    server.plant(traced_kernel_us=slowdown * STEP_US / KERNELS)
    with serving(server, path, "--max-size", f"{CAP_MB}MB") as attach:
        recorder, memory_mb = psutil.Process(attach.process.pid), []
        began_s, used_s = time.monotonic(), cpu_time_s(recorder)
        for _ in range(seconds):
            time.sleep(1)
            memory_mb.append(resident_mb(recorder))
        cores = (cpu_time_s(recorder) - used_s) / (time.monotonic() - began_s)
    recording, truth = specprof.load(path), server.truth()
    assert_every_traced_step_is_as_planted(recording, truth, attach.first_step)
    truth = truth[truth["step"] >= attach.first_step]
    share = truth["traced_kernels"].sum() / truth["kernels"].sum()
    told, third = recording.facts.continuous, seconds // 3
    print(f"tracing slows a step by {slowdown:.0%}; {told['problem'] or 'it did not stop'}")
    show("steps traced", 100 * share, "%")
    show("throughput taken", 100 * share * slowdown / (1 + share * slowdown), "%")
    show("as specprof tells it", 100 * told["cost"], "%")
    show("specprof's CPU", cores, "cores")
    show("its memory", max(memory_mb), "MB")
    show("growth in the last third", max(memory_mb[-third:]) - max(memory_mb[:-third]), "MB")
    show("the file", path.stat().st_size / 1e6, "MB", at_most=CAP_MB)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, simulated_server(options.ranks, **PLAN) as server:
        for slowdown in (0, 0.1, 0.5):
            measure(server, Path(folder, f"{slowdown}.specprof"), slowdown, options.seconds)


if __name__ == "__main__":
    main()
