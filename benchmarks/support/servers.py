"""Starting the programs in benchmarks/servers."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache

from benchmarks.support.commands import AS_INSTALLED
from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.paths import ROOT
from tests.support.simulated import simulated_machine
from tests.support.starving import starved
from tests.support.toy import Toy

SERVER_CORE = max(os.sched_getaffinity(0))
STEPS_PER_S = 200
SETTLING_S = 0.5


@cache
def _module_path(python, rig_sites):
    """A Python that is started under another name does not find its environment."""
    command = [python, "-c", "import os, sys; print(os.pathsep.join(sys.path))"]
    return subprocess.check_output(
        command, text=True, env=os.environ | {"SPECPROF_RIG_SITES": rig_sites}
    ).strip()


@contextmanager
def started(
    module, *arguments, title="server", python=sys.executable, pinned=True, env=(), **options
):
    """specprof knows an engine's process by its `title`. Pinned servers all share one core."""
    environment = AS_INSTALLED | {"OMP_NUM_THREADS": "1", **dict(env)}
    environment["PYTHONPATH"] = _module_path(python, environment.get("SPECPROF_RIG_SITES", ""))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [title, "-m", module, *map(str, arguments)]
    with subprocess.Popen(
        command, executable=python, cwd=ROOT, env=environment, text=True, **pipes, **options
    ) as process:
        try:
            if pinned:
                os.sched_setaffinity(process.pid, {SERVER_CORE})
            yield Toy(process)
        finally:
            process.kill()


@contextmanager
def started_on_simulator(module, *arguments, **options):
    """With CUDA torch on the simulated runtime, and the option --gpu."""
    with (
        simulated_machine() as (python, variables),
        started(module, *arguments, "--gpu", python=python, env=variables, **options) as loop,
    ):
        yield loop


def leave_server_core():
    """For this process and those that it starts from now on."""
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {SERVER_CORE} or {SERVER_CORE})


@contextmanager
def running_ranks(count, batch, collectives=0, python=sys.executable):
    """Gives rank 0, once every rank takes steps."""
    arrivals, *releases = pipes = [os.pipe() for _ in range(1 + count)]
    with ExitStack() as stack:
        ranks = []
        for pipe in pipes:  # open until the last rank has gone, so that none sees a broken one
            for fd in pipe:
                stack.callback(os.close, fd)
        for rank in range(count):
            fds = [arrivals[rank > 0], *(release[rank == 0] for release in releases)]
            arguments = (rank, batch, STEPS_PER_S, collectives, *fds)
            options = {"title": f"sglang::scheduler_TP{rank}", "python": python, "pinned": False}
            server = started("benchmarks.servers.paced_rank", *arguments, pass_fds=fds, **options)
            ranks.append(stack.enter_context(server))
        ranks[0].ask()
        time.sleep(SETTLING_S)
        yield ranks[0]


@contextmanager
def steered_server(prompts, tokens, *model):
    """Gives a function that records the prompts under some settings."""
    command = [sys.executable, str(ROOT / "benchmarks/servers/steered.py"), *model]
    with running_server(command, ranks=2) as server:

        def load(only=None, **settings):
            for prompt in prompts[:only]:
                assert (
                    send(server.port, prompt=prompt, tokens=tokens, **settings)["tokens"] == tokens
                )

        def record(path, busy_loops=0, **settings):
            crowding = starved(server.pids, busy_loops) if busy_loops else nullcontext()
            with cli.attached(server.pids[0], path), crowding:
                load(**settings)
            return path

        load()
        yield record
