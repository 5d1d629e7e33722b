"""Driving tests/servers/toy.py, and attaching to it with its own adapter."""

import json
import select
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.procfs import process_status
from specprof.records import TABLES
from tests.support.cli import wait_until

SERVERS = Path(__file__).parents[1] / "servers"
ADAPTER_FILE = SERVERS / "toy_adapter.py"
ADAPTER = ADAPTER_FILE.read_text()
HANG_S = 120


class Toy:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def ask(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], HANG_S)[0], "the server hangs"
        line = self.process.stdout.readline()
        assert line, f"the server ended with {self.process.wait()}"
        return json.loads(line)

    def wait_until_idle(self):
        """Until its main thread has not run for a while."""

        def state():
            status = process_status(self.pid)
            return status["State"][0], status["voluntary_ctxt_switches"]

        def has_rested():
            before = state()
            time.sleep(0.1)
            return before[0] == "S" and state() == before

        wait_until(has_rested)

    def footprint(self):
        status = self.ask()
        return {name: status[name] for name in ("hooked", "threads", "fds", "shared", "traces")}


@contextmanager
def toy_server(mode, *flags, python=sys.executable, prefix=(), exit_code=None, has_door=False):
    """With `has_door`, it starts in the environment that `specprof run` gives a command."""
    environment = environment_with_door(None) if has_door else None
    command = [*prefix, python, "-s" if has_door else "-I", str(SERVERS / "toy.py"), mode, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            toy = Toy(process)
            threads = {"busy": 2, "queue": 2, "churn": 4}.get(mode, 3)
            wait_until(lambda: toy.ask()["threads"] >= threads)
            yield toy
            assert process.poll() == exit_code, process.stderr.read()
        finally:
            process.kill()
            process.stdin.close()
        assert process.stderr.read() == ""


class Probed:
    """An attachment that keeps its rows in memory."""

    def __init__(self, pid, adapter=ADAPTER, **options):
        """`pid` may be a list, with one for each rank."""
        processes = [psutil.Process(each) for each in (pid if isinstance(pid, list) else [pid])]
        adapter = Adapter(adapter) if isinstance(adapter, str) else adapter
        self.attachment = LocalCollector(Server("toy", processes), adapter, **options)
        self._tables = defaultdict(list)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._keep(self.attachment.detach())

    def poll(self):
        self._keep(self.attachment.poll())
        return self.attachment.state

    def wait_for(self, state):
        wait_until(lambda: self.poll() is state)

    def wait_for_steps(self, count):
        wait_until(lambda: self.poll() and len(self._tables["step_times"]) >= count)

    def table(self, name):
        rows = [np.zeros((0, len(TABLES[name])), np.int64), *self._tables[name]]
        return pd.DataFrame(np.concatenate(rows), columns=TABLES[name])

    def _keep(self, tables):
        for name, rows in tables.items():
            self._tables[name] += rows
