"""Starting one of tests/rigs for a test."""

import os
import platform
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from specprof.collectors.inject.permissions import YAMA
from tests.rigs import control
from tests.rigs.base import HOST, PROMPTS
from tests.support.paths import ROOT

TRAFFIC = [PROMPTS["copy"], PROMPTS["open"]]


@dataclass
class Rig:
    engine: control.Engine
    pid: int
    port: int
    log: Path

    def load(self, prompts=TRAFFIC, **options):
        return control.load(self.engine, self.port, prompts, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def serve_command(engine_name, version, method, tp, port, flags=(), k=4):
    """To be run in ROOT."""
    command = [sys.executable, "-m", "tests.rigs", "serve", engine_name, "--version", version]
    command += ["--method", method, "--tp", str(tp), "--k", str(k), "--port", str(port)]
    return [*command, "--", *flags]


@contextmanager
def running_rig(engine_name, version, method, tp, flags, log_path, k=4, port=None):
    if platform.machine() != "x86_64":
        pytest.skip("the rigs run only on x86-64")
    if os.geteuid() != 0 and YAMA.exists() and YAMA.read_text().strip() != "0":
        pytest.skip("kernel.yama.ptrace_scope forbids attaching without root")
    engine, port = control.ENGINES[engine_name](version), port or free_port()
    control.install(engine)
    print(f"the server's log is {log_path}")
    with log_path.open("w") as file:
        server = psutil.Popen(
            serve_command(engine_name, version, method, tp, port, flags, k),
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        control.wait(engine, port, pid=server.pid)
        yield Rig(engine, server.pid, port, log_path)
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()
