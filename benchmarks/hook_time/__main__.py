"""The time inside the hooks, on real engines and on their stand-ins.

A real step is too long and too uneven for a difference of microseconds to show. So each hook is
put between two stopwatches. This checkout, another revision and the stopwatches alone take turns on
the same server, and the stopwatches' own time is taken off.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.support.results import shift, show
from benchmarks.support.servers import SETTLING_S, started, started_on_simulator
from specprof.collectors.discovery.servers import find_server
from tests.rigs.base import SLOTS
from tests.support.paths import ROOT
from tests.support.rig import TRAFFIC, running_rig

SWEEP_MB = 128
THIS, STOPWATCHES = "this checkout", "the stopwatches alone"
RIGS = {
    "vllm-v1": ("vllm", "0.33.0", "ngram"),
    "vllm-v2": ("vllm", "0.35.0", "ngram"),
    "sglang": ("sglang", "1.0.1", "ngram"),
}
STAND_IN = ("benchmarks.servers.timed_steps", "inline")


@contextmanager
def real_engine(engine, version, method, folder):
    """Gives the engine's name, the processes to attach to, and what sends it a batch."""
    with running_rig(engine, version, method, 1, [], folder / "server.log") as rig:

        def load(batch):
            rig.load(TRAFFIC[1:] * batch, tokens=64, concurrency=batch)

        load(1)
        yield engine, [each.pid for each in find_server(rig.pid).processes], load


@contextmanager
def stand_in(start, _, **command):
    with start(*STAND_IN) as loop:
        loop.ask(steps=1)
        yield "vllm", [loop.pid], lambda batch: loop.ask(batch=batch, **command)


SERVERS = {
    **{name: partial(real_engine, *rig) for name, rig in RIGS.items()},
    "warm": partial(stand_in, started, steps=2000),
    "cold": partial(stand_in, started, steps=40, sweep_mb=SWEEP_MB),
    "events-warm": partial(stand_in, started_on_simulator, steps=2000),
    "events-cold": partial(stand_in, started_on_simulator, steps=40, sweep_mb=SWEEP_MB),
}


def take_turn(server, batch, packages, has_hooks, log):
    """Each decode step's nanoseconds by hook, and those that the probe reported itself."""
    engine, pids, load = server
    command = [sys.executable, Path(__file__).with_name("attach.py"), engine]
    command += [",".join(map(str, pids)), log, "with-hooks" if has_hooks else "without"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": packages}, **pipes) as attach:
        attach.stdout.readline()
        load(batch)  # an idle engine takes the probe in only now
        time.sleep(SETTLING_S)
        log.write_text("")
        load(batch)
        time.sleep(SETTLING_S)
        own_ns = json.loads(attach.communicate()[0])
    return steps_in(log, batch), own_ns


def steps_in(log, batch):
    """vLLM logs a step in two parts, perhaps from two processes."""
    parts = defaultdict(list)
    for size, logger, by_hook in map(json.loads, log.read_text().splitlines()):
        if size == batch:
            parts[logger].append(Counter(by_hook))
    return [sum(of_step, Counter()) for of_step in zip(*parts.values(), strict=False)]


def measure(name, server, batch, contenders, options, folder):
    steps, own_ns = defaultdict(list), []
    for _ in range(options.rounds):
        for who, packages in contenders.items():
            taken, own = take_turn(server, batch, packages, who != STOPWATCHES, folder / "hooks")
            steps[who] += taken
            own_ns += own * (who == THIS)

    def added_us(who, hook=None):
        def of(steps):
            return [(s.get(hook, 0) if hook else sum(s.values())) / 1000 for s in steps]

        return shift(of(steps[who]), of(steps[STOPWATCHES]))

    label, revisions = f"{name}, batch {batch}", [who for who in steps if who != STOPWATCHES]
    for who in revisions:
        time_us, error_us = added_us(who)
        show(f"{label}, {who}, {len(steps[who])} steps", time_us, "µs", give_or_take=error_us)
    floor_us = statistics.median(sum(each.values()) for each in steps[STOPWATCHES]) / 1000
    show(f"{label}, {STOPWATCHES}, taken off", floor_us, "µs")
    show(f"{label}, as the probe itself reports", statistics.median(own_ns) / 1000, "µs")
    if options.beside:
        ratio = added_us(THIS)[0] / added_us(options.beside)[0]
        show(f"{label}, over {options.beside}", ratio, at_most=1 / 3 if "vllm" in name else None)
    for hook in steps[THIS][len(steps[THIS]) // 2] if options.by_hook else ():
        print(f"    {hook}:", ", ".join(f"{added_us(who, hook)[0]:.1f} µs" for who in revisions))


def installed(revision, folder):
    source = f"git+{ROOT.as_uri()}@{revision}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", folder / "beside", source], check=True)
    return str(folder / "beside")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--beside", metavar="REVISION", help="of this repository, to compare with")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, SLOTS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--by-hook", action="store_true", help="show where the time goes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, contenders = Path(name), {THIS: "", STOPWATCHES: ""}
        if options.beside:
            contenders[options.beside] = installed(options.beside, folder)
        for name in options.on:
            with SERVERS[name](folder) as server:
                for batch in options.batches:
                    measure(name, server, batch, contenders, options, folder)


if __name__ == "__main__":
    main()
