"""Driving tests/servers/graph_server.py, and attaching to it."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.support import cli
from tests.support.gpus import python_for
from tests.support.toy import SERVERS, Toy

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


@contextmanager
def started(python, arguments, variables):
    command = [python, str(SERVERS / "graph_server.py"), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | ON_LOOPBACK | variables
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            yield Toy(process)
            assert process.poll() is None
        finally:
            process.kill()


@contextmanager
def graph_server(device, *flags, **environment):
    with (
        python_for(device) as (python, variables),
        started(python, [device, *flags], variables | environment) as server,
    ):
        server.ask(run=3)
        yield server


class Ranks:
    def __init__(self, ranks):
        self.ranks, self.pid = ranks, ranks[0].pid

    def ask(self, **command):
        with ThreadPoolExecutor(len(self.ranks)) as threads:
            return list(threads.map(lambda rank: rank.ask(**command), self.ranks))


@contextmanager
def two_nccl_ranks(folder, **simulated_settings):
    with python_for("cuda", **simulated_settings) as (python, variables), ExitStack() as stack:
        shared = variables | {"WORLD_SIZE": "2", "RANKS_STORE": (folder / "store").as_uri()}
        shared["NCCL_DEBUG_FILE"] = "/dev/stderr"  # the replies use standard output
        ranks = [started(python, ["cuda"], shared | {"RANK": rank}) for rank in "01"]
        server = Ranks([stack.enter_context(rank) for rank in ranks])
        server.ask(run=3)
        yield server


def attached(server, path, *arguments, **options):
    return cli.attached(
        server.pid, path, "--adapter", SERVERS / "graph_adapter.py", *arguments, **options
    )
