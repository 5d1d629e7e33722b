"""The throughput that specprof and three other profilers take from a server with a 5.5 ms step.

Each tool has its own copy of the server, and one more copy has none. They take short runs by turns
on one core. A figure is how far a tool moves its server's step time, on the wall clock, from that
of the copy without one. Each round attaches anew, and is set against the turns just before and
after it.

Two copies of one program can differ by a few per cent, so the rounds of one pair are not
independent. Each race starts a new pair, and the interval comes from the spread between the races.
"""

import argparse
import itertools
import math
import signal
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import specprof
from benchmarks.servers.timed_steps import WARM_UP_STEPS
from benchmarks.support.commands import recording
from benchmarks.support.results import mean, show
from benchmarks.support.servers import leave_server_core, started
from specprof.collectors.host_stacks.py_spy import find_py_spy

STEP_US, STEPS = 5500, 3
TRACERS = ("torch.profiler", "viztracer")
OTHERS = (*TRACERS, "py-spy")
TARGETS_PERCENT = {1: 1.0, 64: 1.5}  # by batch
ROUNDS_FOR_OTHERS, TURNS_FOR_OTHERS = 3, 4  # their cost is large, so they need few
PARTS = {
    "outside": "outside the model's code, where the hooks run",
    "inside": "in the model's code, which may find less in the caches",
    "reported": "as the probe itself reports",
}


class Turn(NamedTuple):
    slowdown: float  # the logarithm of the tool's step time over the other copy's
    added_us: float  # outside the model's code
    plain_us: float


@contextmanager
def py_spy(pid, path):
    """With its defaults, under which it pauses the server 100 times a second."""
    command = [find_py_spy(), "record", f"--pid={pid}", "--format=raw", f"--output={path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert b"Sampling" in process.stdout.readline()
            yield
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert path.stat().st_size


class Race:
    """A tool's copy of the server against one without a tool."""

    def __init__(self, tool, servers, folder):
        self.figures = defaultdict(list)  # by name and batch: one for each round
        self._tool, self._servers, self._folder, self._layers = tool, servers, folder, 50
        for server in servers.values():
            server.ask(steps=20, layers=self._layers)
        for _ in range(2):
            step_us = statistics.median(self._step("none")["wall_us"] for _ in range(20))
            self._layers = round(self._layers * STEP_US / step_us)

    def run_specprof(self, rounds, turns):
        path = self._folder / "x.specprof"
        before = self._turns(TARGETS_PERCENT, turns)
        for _ in range(rounds):
            with recording(self._servers["specprof"].pid, path):
                during = self._turns(TARGETS_PERCENT, turns)
            after = self._turns(TARGETS_PERCENT, turns)
            self._keep(before, during, after)
            before = after
            steps = turns * len(TARGETS_PERCENT) * (STEPS + WARM_UP_STEPS)
            recorded = specprof.load(path)
            assert len(recorded.step_times) == steps
            for batch, percent in _reported_percent(recorded).items():
                self.figures["reported", batch].append(percent)

    def run_other(self):
        turns = partial(self._turns, [1], TURNS_FOR_OTHERS)
        sampling = partial(py_spy, self._servers[self._tool].pid, self._folder / "stacks")
        for _ in range(ROUNDS_FOR_OTHERS):
            before = turns()
            with nullcontext() if self._tool in TRACERS else sampling():
                during = turns(tracer=self._tool)
            self._keep(before, during, turns())

    def _keep(self, before, during, after):
        for batch, turns in during.items():
            idle = before[batch] + after[batch]
            slowdown, added_us, _ = np.median(turns, axis=0) - np.median(idle, axis=0)
            step_us = statistics.median(turn.plain_us for turn in turns)
            lost, outside = 100 * (1 - math.exp(-slowdown)), 100 * added_us / (step_us + added_us)
            figures = {"lost": lost, "outside": outside, "inside": lost - outside, "us": step_us}
            for name, figure in figures.items():
                self.figures[name, batch].append(figure)

    def _turns(self, batches, count, tracer=""):
        """Always in one order: a copy that ran twice in a row would find its caches warm."""
        turns = defaultdict(list)
        for _, batch in itertools.product(range(count), batches):
            own, plain = self._step(self._tool, batch, tracer), self._step("none", batch)
            turns[batch].append(_compared(own, plain))
        return turns

    def _step(self, name, batch=1, tracer=""):
        return self._servers[name].ask(steps=STEPS, layers=self._layers, batch=batch, tool=tracer)


def _compared(own, plain):
    own_us, plain_us = (step["wall_us"] - step["model_us"] for step in (own, plain))
    return Turn(math.log(own["wall_us"] / plain["wall_us"]), own_us - plain_us, plain["wall_us"])


def _reported_percent(recorded):
    """By batch, what the probe itself says that it took."""
    times = recorded.step_times.merge(recorded.steps, on="step").groupby("batch")
    return 100 * times.probe_ns.median() / times.step_ns.median()


def run_race(tool, options):
    server = partial(started, "benchmarks.servers.timed_steps", "eagle-v2", "--model")
    with (
        tempfile.TemporaryDirectory() as folder,
        server() as plain,
        server(title="sglang::scheduler") as own,
    ):
        race = Race(tool, {"none": plain, tool: own}, Path(folder))
        if tool == "specprof":
            race.run_specprof(options.rounds, options.turns)
        else:
            race.run_other()
    return {key: statistics.fmean(rounds) for key, rounds in race.figures.items()}


def show_results(races):
    def figure(name, batch=1, tool="specprof"):
        return mean([race[name, batch] for race in races[tool]])

    show("step without a profiler", figure("us")[0] / 1000, "ms")
    for batch, target in TARGETS_PERCENT.items():
        loss, error = figure("lost", batch)
        show(f"specprof, batch {batch}", loss, "% of throughput", target, error)
        for name, text in PARTS.items():
            part, error = figure(name, batch)
            show(f"  {text}", part, "%", give_or_take=error)
    own, own_error = figure("lost")
    for tool in OTHERS:
        loss, error = figure("lost", tool=tool)
        show(tool, loss, "% of throughput", give_or_take=error)
        if tool in TRACERS:
            share, most = 100 * own / loss, 100 * (own + own_error) / (loss - error)
            show(f"specprof's loss over that of {tool}", share, "%", 5, most - share)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=6, help="in each, every tool has its races")
    parser.add_argument("--races", type=int, default=8, help="of specprof, in a stage")
    parser.add_argument("--rounds", type=int, default=4, help="of specprof, in a race")
    parser.add_argument("--turns", type=int, default=16, help="in a round")
    options = parser.parse_args()
    if options.stages < 2:
        parser.error("--stages must be 2 or more, since one race gives no interval")
    leave_server_core()
    races = defaultdict(list)
    for tool in (*["specprof"] * options.races, *OTHERS) * options.stages:
        races[tool].append(run_race(tool, options))
    show_results(races)


if __name__ == "__main__":
    main()
