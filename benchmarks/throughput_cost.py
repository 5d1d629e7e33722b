"""The throughput that specprof and three other profilers take from a server with a 5 ms step.

Each tool has its own copy of the server, and one more copy has none. They take short runs by turns
on one core, with the tools off and on. A figure is how far a tool moves its server's step time,
on the wall clock, from that of the copy without one.
"""

import argparse
import math
import signal
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import specprof
from benchmarks.servers.timed_steps import WARM_UP_STEPS
from benchmarks.support.commands import recording
from benchmarks.support.results import shift, show
from benchmarks.support.servers import leave_server_core, started
from specprof.collectors.host_stacks.py_spy import find_py_spy

STEP_US, STEPS = 5000, 4
TRACERS = ("torch.profiler", "viztracer")
OTHERS = (*TRACERS, "py-spy")
BATCHES = (1, 64)
TURNS_FOR_OTHERS = 4  # their cost is large, so they take only one turn in this many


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
    def __init__(self, servers):
        self.ratios, self.plain_us = defaultdict(list), []
        self._servers, self._layers = servers, 50
        for server in servers.values():
            server.ask(steps=20, layers=self._layers)
        for _ in range(2):
            step_us = statistics.median(self._step_us("none") for _ in range(20))
            self._layers = round(self._layers * STEP_US / step_us)

    def take_turns(self, state, turns):
        for turn in range(turns):
            for batch in BATCHES:
                names = ["none", "specprof"]
                if batch == 1 and turn % TURNS_FOR_OTHERS == 0:
                    names += OTHERS
                step_us = {
                    name: self._step_us(name, batch, name if state == "on" else "")
                    for name in (names if turn % 2 else reversed(names))
                }
                for name in names[1:]:
                    ratio = math.log(step_us[name] / step_us["none"])
                    self.ratios[name, batch, state].append(ratio)
                self.plain_us += [step_us["none"]] * (batch == 1)

    def loss_percent(self, name, batch=1, state="on", against=("before", "after")):
        baseline = [ratio for each in against for ratio in self.ratios[name, batch, each]]
        slower, error = shift(self.ratios[name, batch, state], baseline)
        return 100 * (1 - math.exp(-slower)), 100 * error * math.exp(-slower)

    def _step_us(self, name, batch=1, tool=""):
        command = {"steps": STEPS, "layers": self._layers, "batch": batch, "tool": tool}
        return self._servers[name].ask(**command)["wall_us"]


def run(folder, options):
    with ExitStack() as stack:
        servers = {}
        for name in ("none", "specprof", *OTHERS):
            title = "sglang::scheduler" if name == "specprof" else "server"
            server = started("benchmarks.servers.timed_steps", "eagle-v2", "--model", title=title)
            servers[name] = stack.enter_context(server)
        race, path = Race(servers), folder / "x.specprof"
        race.take_turns("before", options.turns)
        for _ in range(options.rounds):
            with (
                recording(servers["specprof"].pid, path),
                py_spy(servers["py-spy"].pid, folder / "stacks"),
            ):
                race.take_turns("on", options.turns)
            steps = options.turns * len(BATCHES) * (STEPS + WARM_UP_STEPS)
            assert len(specprof.load(path).step_times) == steps
            race.take_turns("after", options.turns)
    return race


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=80)
    options = parser.parse_args()
    leave_server_core()
    with tempfile.TemporaryDirectory() as folder:
        race = run(Path(folder), options)
    show("step without a profiler", statistics.median(race.plain_us) / 1000, "ms")
    for batch in BATCHES:
        loss, error = race.loss_percent("specprof", batch)
        show(f"specprof, batch {batch}", loss, "% of throughput", 1, error)
    own, _ = race.loss_percent("specprof")
    for name in OTHERS:
        loss, error = race.loss_percent(name)
        show(name, loss, "% of throughput", give_or_take=error)
        if name in TRACERS:
            show(f"specprof's loss over that of {name}", own / loss, at_most=0.1)
    loss, error = race.loss_percent("specprof", state="after", against=["before"])
    show("specprof, after detaching", loss, "% of throughput", give_or_take=error)


if __name__ == "__main__":
    main()
