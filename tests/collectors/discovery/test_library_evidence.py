"""Without --pid, a process that has only loaded an engine's libraries is listed, not entered."""

import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from specprof.collectors.cluster.node import describe_node
from specprof.collectors.cluster.remote import RemoteNode
from specprof.collectors.cluster.servers import choose, join_parts, read_survey
from specprof.collectors.discovery.servers import find_server, servers_among
from specprof.collectors.doctor.server import list_servers
from specprof.errors import SpecprofError
from specprof.session.live import targets
from tests.soak.footprint import holds_probe
from tests.support.machine import needs_injector
from tests.support.toy import ADAPTER

pytestmark = [needs_injector, pytest.mark.process]
LIBRARIES = {
    "transformers": ("libtorch_python.so", "tokenizers.abi3.so"),
    "TensorRT-LLM": ("libtensorrt_llm.so",),
    "mine": ("libmine.so",),
}
MAPS_FILES = """
import mmap, os, sys
maps = [mmap.mmap(os.open(name, os.O_RDWR), 0) for name in sys.argv[1:]]
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Starts a script that maps an engine's libraries. specprof sees no other process."""

    @contextmanager
    def start(engine, script="train.py"):
        for name in LIBRARIES[engine]:
            (tmp_path / name).write_text("mapped")
        (tmp_path / script).write_text(MAPS_FILES)
        command = [sys.executable, script, *LIBRARIES[engine]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=tmp_path, **pipes) as started:
            started.stdout.readline()
            process = psutil.Process(started.pid)
            monkeypatch.setattr(psutil, "process_iter", lambda: [process])
            monkeypatch.setattr(targets, "container_processes", lambda _: [process])
            yield process
            assert not holds_probe(process.pid)

    return start


@pytest.mark.parametrize("engine", LIBRARIES)
def test_it_is_listed_on_the_machine_and_in_a_container(job, tmp_path, engine):
    adapter = tmp_path / "mine.py"
    signed = "from specprof.adapter import Signature\nSIGNATURE = Signature(libraries=('libmine',))"
    adapter.write_text(f"{ADAPTER}\n{signed}")
    target = targets.Target(adapter if engine == "mine" else None)
    with job(engine) as process:
        listed = rf"\n  --pid {process.pid} +{engine}: "
        with pytest.raises(SpecprofError, match=f"did not touch it.* with --pid:{listed}"):
            target.at_pid(None)
        with pytest.raises(SpecprofError, match=f"in place of --container:{listed}"):
            target.in_container("llm")


def test_in_a_cluster_it_takes_a_pid_and_not_just_a_node(job):
    with job("transformers") as process:
        survey = json.loads(json.dumps(describe_node(servers_among([process]))))
        servers = join_parts(read_survey(RemoteNode(SimpleNamespace(address="n0")), survey).parts)
    for node in (None, "n0"):
        with pytest.raises(SpecprofError, match=f"--pid:\n  --node n0 --pid {process.pid}"):
            choose(servers, node, None)
    assert choose(servers, None, process.pid) is servers[0]


def test_doctor_says_that_it_takes_a_pid_and_a_pid_finds_it(job):
    with job("transformers") as process:
        assert "needs --pid" in list_servers()[0].detail
        assert find_server(process.pid).processes == [process]


def test_the_engines_own_command_is_evidence_enough(job):
    with job("TensorRT-LLM", script="trtllm-serve") as process:
        assert find_server(None).processes == [process]
        assert "needs --pid" not in list_servers()[0].detail
