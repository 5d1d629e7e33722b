"""Driving tests/servers/graph_server.py, and attaching to it."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import cli
from tests.support.toy import SERVERS, Toy

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="no GPU"),
]


@contextmanager
def graph_server(device, *flags, **environment):
    command = [sys.executable, str(SERVERS / "graph_server.py"), device, *flags]
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=os.environ | environment, **pipes) as process:
        try:
            server = Toy(process)
            server.ask(run=3)
            yield server
            assert process.poll() is None
        finally:
            process.kill()


def attached(server, path, *arguments, **options):
    return cli.attached(
        server.pid, path, "--adapter", SERVERS / "graph_adapter.py", *arguments, **options
    )
