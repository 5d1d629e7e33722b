"""The time inside the vLLM adapter's hooks on a real vLLM, beside that on its stand-in.

A real step is too long and too uneven for a difference of microseconds to show. So each hook is
put between two stopwatches, which themselves add about half a microsecond to it.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.support.results import show
from benchmarks.support.servers import started
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server, find_server
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.model.state import State
from specprof.records import StepKind
from tests.rigs.base import SLOTS
from tests.support.rig import TRAFFIC, running_rig

BATCHES = (1, SLOTS)
SWEEP_MB = 128
STOPWATCHES = """
from time import perf_counter_ns

inside_ns = [0]
of_hooks, count = Hooks.install.__globals__, Tracker.count
guard = of_hooks["guard"]

def stopwatch(function, sign):
    def call(*args, **kwargs):
        inside_ns[0] -= sign * perf_counter_ns()
        result = function(*args, **kwargs)
        inside_ns[0] += sign * perf_counter_ns()
        return result
    return call

def count_and_log(self, key, kind, batch, *rest):
    count(self, key, kind, batch, *rest)
    step_ns = inside_ns[0] + perf_counter_ns()
    with open(LOG, "a") as log:
        print(int(kind), batch, step_ns, file=log)
    inside_ns[0] = -perf_counter_ns()

of_hooks["guard"] = lambda original, *rest: stopwatch(guard(stopwatch(original, -1), *rest), 1)
Tracker.count = count_and_log
"""


def times_us(server, loads, log):
    """For each load, the time inside hooks in its decode steps, by their batch."""
    adapter = f"{adapter_source('vllm')}\nLOG = {str(log)!r}\n{STOPWATCHES}"
    attachment = LocalCollector(server, Adapter(adapter))
    try:
        for load in loads:
            log.write_text("")
            with ThreadPoolExecutor() as pool:
                job = pool.submit(load)
                while not job.done():
                    attachment.poll()
                    time.sleep(0.25)
            job.result()
            attachment.poll()
            assert attachment.state is State.RECORDING, attachment.cause
            assert (attachment.facts.absent, attachment.facts.notices) == ({}, [])
            by_batch = defaultdict(list)
            for kind, batch, step_ns in (map(int, s.split()) for s in log.read_text().splitlines()):
                if kind == StepKind.DECODE:
                    by_batch[batch].append(step_ns / 1000)
            yield by_batch
    finally:
        attachment.detach()


def show_times(label, server, load, folder):
    loads = [lambda batch=batch: load(batch) for batch in BATCHES]
    for batch, by_batch in zip(BATCHES, times_us(server, loads, folder / "hooks"), strict=True):
        steps = by_batch[batch]
        show(f"{label}, batch {batch}, {len(steps)} steps", statistics.median(steps), "µs")


def on_stand_in(label, folder, **command):
    with started("benchmarks.servers.timed_steps", "inline") as loop:
        loop.ask(steps=1)
        server = Server("vllm", [psutil.Process(loop.pid)])
        show_times(label, server, lambda batch: loop.ask(batch=batch, **command), folder)


def on_vllm(version, folder):
    with running_rig("vllm", version, "ngram", 1, [], folder / "vllm.log") as rig:

        def load(batch):
            rig.load(TRAFFIC[1:] * batch, tokens=64, concurrency=batch)

        show_times(f"vLLM {version}", find_server(rig.pid), load, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", default="0.33.0", help="of the vLLM rig")
    version = parser.parse_args().version
    with tempfile.TemporaryDirectory() as name:
        on_stand_in("stand-in", Path(name), steps=5000)
        on_stand_in("stand-in that empties the caches", Path(name), steps=40, sweep_mb=SWEEP_MB)
        on_vllm(version, Path(name))


if __name__ == "__main__":
    main()
