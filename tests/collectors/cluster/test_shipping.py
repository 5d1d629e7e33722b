"""A node of a Ray cluster has only what specprof ships to it, and Ray's psutil."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from specprof.collectors.cluster.ray_nodes import _stage

# The second module is imported only once a node samples its GPUs.
ON_A_NODE = """
import importlib.util, sys
sys.path.insert(0, sys.argv[1])
assert not any(map(importlib.util.find_spec, ("msgspec", "numpy")))
from specprof.collectors.cluster.node import SpecprofNode
import specprof.collectors.hardware.nvml
SpecprofNode()
"""


@pytest.mark.process
def test_a_nodes_collector_needs_no_other_package(tmp_path):
    _stage(tmp_path)
    (tmp_path / "psutil").symlink_to(Path(psutil.__file__).parent)
    command = [sys.executable, "-I", "-S", "-c", ON_A_NODE, str(tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
