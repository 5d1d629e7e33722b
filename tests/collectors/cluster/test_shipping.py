"""A node of a Ray cluster has only what specprof ships to it, and Ray's psutil."""

import subprocess
import venv
from pathlib import Path

import psutil
import pytest

from specprof.collectors.cluster.ray_nodes import _stage
from tests.support.machine import needs_injector
from tests.support.toy import ADAPTER, toy_server

# The second module is imported only once a node samples its GPUs.
ON_A_NODE = """
import importlib.util, json, sys, time
assert not any(map(importlib.util.find_spec, ("msgspec", "numpy")))
from specprof.collectors.cluster.node import SpecprofNode, ring, wire
import specprof.collectors.hardware.nvml
node, pid, source = SpecprofNode(), int(sys.argv[1]), sys.argv[2]

def ask(verb, **request):
    header, _ = wire.unpack(node.answer(verb, json.dumps(request)))
    assert "refusal" not in header, header
    return header

ask("survey", adapter_name=None, signature=None)
ask("survey", adapter_name="toy", signature={"rank_title": ".*/toy.py", "libraries": []})
ask("enter", pids=[pid], source=source, file="toy.py", wake=False)
while ask("exchange", orders=[[0] * 4], gpus=None)["probes"][0]["words"][0] != ring.HOOKED:
    time.sleep(0.05)
ask("leave")
"""


@pytest.mark.process
@needs_injector
def test_a_node_hooks_a_server_with_no_other_package(tmp_path):
    shipped, bare = tmp_path / "shipped", tmp_path / "bare"
    _stage(shipped)
    (shipped / "psutil").symlink_to(Path(psutil.__file__).parent)
    venv.create(bare, symlinks=True)  # for the node's own child processes too
    with toy_server("busy") as toy:
        command = [bare / "bin/python", "-c", ON_A_NODE, str(toy.pid), ADAPTER]
        options = {"cwd": shipped, "env": {"PYTHONPATH": str(shipped)}, "timeout": 120}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert "libspecprof-core" in Path(f"/proc/{toy.pid}/maps").read_text(), result.stderr
    assert result.returncode == 0, result.stderr
