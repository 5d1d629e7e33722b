"""What `specprof attach` itself takes to record 8 ranks at 200 steps a second and batch 64."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

import specprof
from benchmarks.support.commands import recording
from benchmarks.support.results import show
from benchmarks.support.servers import running_ranks
from specprof.collectors.processes import cpu_time_s

RANKS, BATCH = 8, 64
WARM_UP_S = 3
LARGEST_GROWTH_MB = 2


def measure(path, options):
    with (
        running_ranks(RANKS, BATCH, options.collectives) as server,
        recording(server.pid, path) as (command, _),
    ):
        recorder = psutil.Process(command.pid)
        time.sleep(WARM_UP_S)
        server.ask()
        start_s, used_s, resident_mb = time.monotonic(), cpu_time_s(recorder), []
        for _ in range(options.seconds):
            time.sleep(1)
            # Without the rings, whose size is fixed and which the server has mapped too.
            memory = recorder.memory_info()
            resident_mb.append((memory.rss - memory.shared) / 1e6)
        steps, took_s = server.ask()["steps"], time.monotonic() - start_s
        return steps, took_s, (cpu_time_s(recorder) - used_s) / took_s, resident_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--collectives", type=int, default=0, help="a step; none shows on a GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.specprof")
        steps, took_s, cores, resident_mb = measure(path, options)
        recorded, size_mb = specprof.load(path), path.stat().st_size / 1e6
        counted, timed = recorded.steps, recorded.step_times
        lost = recorded.facts.lost_steps
    # A step that a rank did not report has no times. At each end, some ranks are not hooked.
    inner = counted[counted.step.between(timed.step.min(), timed.step.max())]
    assert len(inner) >= steps
    assert (inner.request_steps == BATCH).all()
    third = len(resident_mb) // 3
    show("steps a second", steps / took_s)
    show("recorder's CPU", cores, "cores", at_most=0.25)
    show("its memory", max(resident_mb), "MB")
    growth_mb = max(resident_mb[-third:]) - max(resident_mb[:third])
    show("growth from the first third to the last", growth_mb, "MB", LARGEST_GROWTH_MB)
    show("steps dropped or without times", lost + len(inner) - len(timed), at_most=0)
    show("file", size_mb * 1e3 / len(counted), "kB a step")


if __name__ == "__main__":
    main()
