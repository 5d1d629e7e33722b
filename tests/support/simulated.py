"""Running on the simulated CUDA runtime, above all tests/servers/simulated_server.py.

    pytestmark = needs_simulator

    with simulated_server(2, transfer_us=500, slow_rank=1, slow_ms=2) as server:
        with server.attached(path, "--kernels", 10) as attach:
            server.run(60)                    # or server.serve(), and later server.stop()
            server.plant(zero_timestamps=1)   # from the next step on; rank=1 for one rank
        truth = server.truth()                # a row for each step and rank
        assert not any(rank["kinds"] for rank in server.state())

The values are those of the server's `Plan`, and the settings in the rig's cuda_simulator.py.
Graphs are captured before the block starts, and again if `plant` changes the plan.

The host runs `steps_ahead` steps before the device, so a delay of the host that is shorter than
those steps changes no time. With launch_us or steps_ahead=0 the host's noise is idle time.
"""

import json
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest

from tests.rigs import control
from tests.rigs.cuda import Cuda
from tests.support import cli
from tests.support.toy import SERVERS, Toy

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the rigs run only on x86-64")
in_matrix = pytest.mark.engine(in_ci=False)  # left to --matrix, to keep CI short
needs_simulator = [pytest.mark.alone, needs_x86]


@contextmanager
def simulated_machine(**settings):
    """Gives a Python, and the variables that put it and its children on a new machine."""
    rig = Cuda()
    control.install_what_is_missing(rig)
    planted = {f"SIMULATED_CUDA_{name.upper()}": str(value) for name, value in settings.items()}
    with rig.machine() as variables:
        yield str(rig.python), variables | planted


class SimulatedServer(Toy):
    """`pid` is the head's, which is no rank."""

    @property
    def rank_pids(self):
        return self.ask(command="pids")

    def run(self, steps):
        """Takes this many steps and waits for them. Gives the number of steps so far."""
        return self.ask(command="run", steps=steps)

    def serve(self):
        """Steps in the background."""
        self.ask(command="serve")

    def stop(self):
        return self.run(0)

    def plant(self, rank=None, **changes):
        """Gives the first step that has the changes."""
        return self.ask(command="plant", changes=changes, rank=rank)

    def state(self):
        """For each rank: `steps` finished, `hooked`, and all of cuda_simulator.state()."""
        return self.ask(command="state")

    def truth(self):
        """What each finished step took on each rank's device.

        step (the adapter's key), rank, batch, accepted, start_ns, end_ns, draft_ns, verify_ns
        (compute alone), transfer_ns, wait_ns, sample_ns, kernels and traced_kernels.
        """
        return pd.DataFrame([row for rows in self.ask(command="truth") for row in rows])

    def attached(self, path, *arguments, **options):
        adapter = SERVERS / "simulated_adapter.py"
        return cli.attached(self.pid, path, "--adapter", adapter, *arguments, **options)


@contextmanager
def simulated_server(ranks, enter=(), **values):
    """`enter` is a command that runs it somewhere else, such as on a node."""
    control.install_what_is_missing(Cuda())
    command = [*enter, sys.executable, "-m", "tests.rigs", "exec", "cuda", "--"]
    command += [str(SERVERS / "simulated_server.py"), str(ranks), json.dumps(values)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, text=True, env=environment, cwd=SERVERS.parents[1], **pipes
    ) as process:
        try:
            server = SimulatedServer(process)
            server.run(3)
            yield server
            assert len(server.state()) == ranks  # all are alive
            process.stdin.close()
            process.wait(30)
        finally:
            process.kill()
