"""Driving the loops in tests/servers that stand in for engines which need a GPU."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.toy import SERVERS, Toy


def adapter_text(module):
    return Path(module.__file__).read_text()


@contextmanager
def stand_in(script, *arguments):
    command = [sys.executable, "-I", str(SERVERS / script), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            server = Toy(process)
            server.ask()
            yield server
        finally:
            process.kill()
        assert process.stderr.read() == ""
