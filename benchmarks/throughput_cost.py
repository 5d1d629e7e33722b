"""The throughput that specprof and three other profilers take from a server with a 5.5 ms step.

Each tool has its own copy of the server, and one more copy has none. They take short runs by turns
on one core. A figure is how far a tool moves its server's step time, on the wall clock, from that
of the copy without one. Each round attaches anew, and is set against the turns just before and
after it. The interval comes from the spread between the rounds.
"""

import argparse
import itertools
import math
import signal
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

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
TURNS_FOR_OTHERS = 3  # their cost is large, so they need few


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
    def __init__(self, servers, folder):
        self.plain_us, self.reported_percent = [], []
        self.slowdowns = defaultdict(list)  # by tool and batch: a logarithm for each round
        self._servers, self._folder, self._layers = servers, folder, 50
        for server in servers.values():
            server.ask(steps=20, layers=self._layers)
        for _ in range(2):
            step_us = statistics.median(self._step_us("none") for _ in range(20))
            self._layers = round(self._layers * STEP_US / step_us)

    def run_specprof(self, rounds, turns):
        path = self._folder / "x.specprof"
        before = self._turns("specprof", TARGETS_PERCENT, turns)
        for _ in range(rounds):
            with recording(self._servers["specprof"].pid, path):
                during = self._turns("specprof", TARGETS_PERCENT, turns)
            after = self._turns("specprof", TARGETS_PERCENT, turns)
            self._keep("specprof", before, during, after)
            before = after
            steps = turns * len(TARGETS_PERCENT) * (STEPS + WARM_UP_STEPS)
            assert len(specprof.load(path).step_times) == steps
            self.reported_percent.append(_reported_percent(path))

    def run_other(self, name, rounds):
        turns = partial(self._turns, name, [1], TURNS_FOR_OTHERS)
        sampling = partial(py_spy, self._servers[name].pid, self._folder / "stacks")
        for _ in range(rounds):
            before = turns()
            with nullcontext() if name in TRACERS else sampling():
                during = turns(tool=name)
            self._keep(name, before, during, turns())

    def loss_percent(self, name, batch=1):
        """Also gives half of its 95% interval."""
        losses = [100 * (1 - math.exp(-each)) for each in self.slowdowns[name, batch]]
        return mean(losses)

    def _keep(self, name, before, during, after):
        for batch, ratios in during.items():
            level = statistics.median(before[batch] + after[batch])
            self.slowdowns[name, batch].append(statistics.median(ratios) - level)

    def _turns(self, name, batches, turns, tool=""):
        """By batch, the logarithm of each turn's step time over that of the copy without a tool."""
        ratios = defaultdict(list)
        for turn, batch in itertools.product(range(turns), batches):
            order = ("none", name) if turn % 2 else (name, "none")
            step_us = {each: self._step_us(each, batch, tool * (each == name)) for each in order}
            ratios[batch].append(math.log(step_us[name] / step_us["none"]))
            self.plain_us += [step_us["none"]] * (batch == 1)
        return ratios

    def _step_us(self, name, batch=1, tool=""):
        command = {"steps": STEPS, "layers": self._layers, "batch": batch, "tool": tool}
        return self._servers[name].ask(**command)["wall_us"]


def _reported_percent(path):
    """By batch, what the probe itself says that it took."""
    recorded = specprof.load(path)
    times = recorded.step_times.merge(recorded.steps, on="step").groupby("batch")
    return 100 * times.probe_ns.median() / times.step_ns.median()


def run(folder, options):
    with ExitStack() as stack:
        servers = {}
        for name in ("none", "specprof", *OTHERS):
            title = "sglang::scheduler" if name == "specprof" else "server"
            server = started("benchmarks.servers.timed_steps", "eagle-v2", "--model", title=title)
            servers[name] = stack.enter_context(server)
        race = Race(servers, folder)
        for _ in range(options.stages):
            race.run_specprof(options.rounds, options.turns)
            for name in OTHERS:
                race.run_other(name, rounds=3)
    return race


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=5, help="in each, every tool has its rounds")
    parser.add_argument("--rounds", type=int, default=8, help="of specprof, in a stage")
    parser.add_argument("--turns", type=int, default=24, help="in a round")
    options = parser.parse_args()
    leave_server_core()
    with tempfile.TemporaryDirectory() as folder:
        race = run(Path(folder), options)
    show("step without a profiler", statistics.median(race.plain_us) / 1000, "ms")
    for batch, target in TARGETS_PERCENT.items():
        loss, error = race.loss_percent("specprof", batch)
        show(f"specprof, batch {batch}", loss, "% of throughput", target, error)
        reported = statistics.median(each[batch] for each in race.reported_percent)
        show(f"specprof, batch {batch}, as the probe itself reports", reported, "%")
    own, own_error = race.loss_percent("specprof")
    for name in OTHERS:
        loss, error = race.loss_percent(name)
        show(name, loss, "% of throughput", give_or_take=error)
        if name in TRACERS:
            most = 100 * (own + own_error) / (loss - error)
            show(f"specprof's loss over that of {name}, at most", most, "%", at_most=5)


if __name__ == "__main__":
    main()
