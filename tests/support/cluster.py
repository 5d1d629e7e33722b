"""Nodes on this machine. Each has its own processes, host name and monotonic clock.

They share a network that has only loopback, so nothing that Ray looks for outside can be reached.
"""

import ctypes
import os
import secrets
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from specprof.collectors.procfs import inner_pid, process_status
from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.paths import ROOT
from tests.support.toy import SERVERS

CLOCK_GAP_S = 5
RAY_ADDRESS = "127.0.0.2:6379"
CLONE_NEWNET = 0x40000000
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_failure_threshold": "60",  # a busy machine is not a dead node
    "RAY_enable_worker_prestart": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}
# Each lives until its standard input closes. With a node's first process, all the others end.
NETWORK = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print(flush=True)
sys.stdin.read()
"""
NODE = """
import signal, socket, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
socket.sethostname(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""


@dataclass
class Node:
    name: str
    address: str
    pid: int  # of its first process, as seen from outside

    @property
    def enter(self):
        return ["nsenter", f"--target={self.pid}", *["-n", "-p", "-m", "-u", "-T"], f"--wd={ROOT}"]

    @property
    def specprof(self):
        return [*self.enter, "env", *map("=".join, RAY_ENVIRONMENT.items()), *cli.SPECPROF]

    def processes(self, title):
        def is_inside(process):
            try:
                is_own = os.readlink(f"/proc/{process.pid}/ns/pid") == own
                return is_own and title in " ".join(process.cmdline())
            except (OSError, psutil.Error):
                return False

        own = os.readlink(f"/proc/{self.pid}/ns/pid")
        return list(filter(is_inside, psutil.process_iter()))

    @property
    def planted_pid(self):
        """The option that names its oldest rank of a planted server."""
        oldest = min(self.processes("planted.py"), key=psutil.Process.create_time)
        return "--pid", inner_pid(process_status(oldest.pid))

    @contextmanager
    def attached(self, path, *arguments, until=("recording",)):
        """Record for the length of the block, then detach as Ctrl-C does."""
        with cli.started("attach", "-o", path, *arguments, command=self.specprof) as attach:
            try:
                attach.wait_for(*until)
                (attach.inner,) = psutil.Process(attach.process.pid).children()
                yield attach
                if attach.process.poll() is None:
                    attach.inner.send_signal(signal.SIGINT)
                    assert attach.process.wait(60) == 0, attach.stderr
            finally:
                if attach.process.poll() is None:  # nsenter hands on no signal
                    for child in psutil.Process(attach.process.pid).children():
                        child.kill()


@dataclass
class Cluster:
    nodes: list[Node]
    inside: ThreadPoolExecutor  # its threads are in the nodes' network

    def call(self, function, *arguments, **options):
        return self.inside.submit(function, *arguments, **options).result()

    @contextmanager
    def planted_server(self):
        """One rank on each node. Gives a function that sends it a request."""
        ranks = (
            f'{at}) exec {shlex.join(node.enter)} "$@";;' for at, node in enumerate(self.nodes)
        )
        script = f"case $RANK in {' '.join(ranks)} esac"
        command = ["sh", "-c", script, "rank", sys.executable, str(SERVERS / "planted.py")]
        with running_server(command, len(self.nodes)) as server:
            yield lambda **request: self.call(send, server.port, **request)


@contextmanager
def _holding(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), f"{command[0]} failed"
        yield psutil.Process(holder.pid)


@contextmanager
def two_nodes():
    def join_network():
        with open(network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

    with ExitStack() as stack:
        holder = stack.enter_context(_holding("unshare", "--net", sys.executable, "-c", NETWORK))
        network, nodes = f"/proc/{holder.pid}/ns/net", []
        for at, name in enumerate(("node-a", "node-b")):
            own = ["--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--time"]
            command = ["nsenter", f"--net={network}", "unshare", *own]
            command += [f"--monotonic={at * CLOCK_GAP_S}", sys.executable, "-c", NODE, name]
            (first,) = stack.enter_context(_holding(*command)).children()
            nodes.append(Node(name, f"127.0.0.{at + 2}", first.pid))
        yield Cluster(nodes, stack.enter_context(ThreadPoolExecutor(initializer=join_network)))


def python_with_only_ray(folder):
    """No specprof, no numpy and no psutil but Ray's own."""
    venv.create(folder, symlinks=True)
    link_ray(Path(sysconfig.get_path("purelib", vars={"base": str(folder)})))
    return folder / "bin/python"


def link_ray(packages, present=None):
    """Ray and what it requires, less what the folder `present` has."""
    names = ["ray"]
    for name in names:
        package = metadata.distribution(name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not any((folder / top).exists() for folder in (packages, present or packages)):
                (packages / top).symlink_to(package.locate_file(top))
        needs = map(Requirement, package.requires or [])
        needs = [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
        names += [need for need in needs if need not in names]


@contextmanager
def running_ray(cluster, python=None, flags=(), environment=None):
    """It ends with the nodes."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        python = python or python_with_only_ray(Path(folder, "venv"))
        for at, node in enumerate(cluster.nodes):
            role = [f"--address={RAY_ADDRESS}"]
            if at == 0:
                role = [
                    "--head",
                    "--port=6379",
                    "--include-dashboard=false",
                    "--no-monitor",
                    f"--temp-dir={folder}",
                ]
            command = [*node.enter, "env", "--chdir=/", python]
            command += ["-m", "ray.scripts.scripts", "start", *role, "--disable-usage-stats"]
            command += [f"--node-ip-address={node.address}", "--num-cpus=1", *flags]
            command += ["--object-store-memory=100000000", "--dashboard-agent-listen-port=0"]
            command += [
                f"--min-worker-port={20000 + 1000 * at}",
                f"--max-worker-port={20999 + 1000 * at}",
            ]
            with Path(folder, f"{node.name}.log").open("w+") as log:
                variables = {**os.environ, **RAY_ENVIRONMENT, **(environment or {})}
                result = subprocess.run(command, env=variables, stdout=log, stderr=log, timeout=120)
                assert result.returncode == 0, Path(log.name).read_text()
        yield
