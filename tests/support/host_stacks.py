"""Starting tests/servers/host_stacks_server.py, whose time goes where a test says."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.toy import SERVERS

SERVER = SERVERS / "host_stacks_server.py"
HOST_BOUND = ("host=12", "sample=4", "draft=6", "verify=12", "idle=150")


@contextmanager
def serving(*delays, python=sys.executable):
    with subprocess.Popen([python, SERVER, *delays], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            yield server.pid
            assert server.poll() is None
        finally:
            server.kill()
