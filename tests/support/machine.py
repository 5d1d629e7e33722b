"""What this machine can run."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from specprof.collectors import architectures
from tests.rigs.base import CACHE

needs_injector = pytest.mark.skipif(
    sys.platform != "linux" or not architectures.is_supported(),
    reason=f"the injector runs only on Linux, on {architectures.SUPPORTED}",
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
PYTHON_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# As a test's parameters. The plain run takes the oldest and the newest.
EVERY_PYTHON = [
    pytest.param(version, marks=[pytest.mark.slow] if version in PYTHON_VERSIONS[1:-1] else [])
    for version in PYTHON_VERSIONS
]


def find_python(version):
    """From SPECPROF_TEST_PYTHONS (folders of programs), pyenv or PATH. CI must have them all."""
    name = f"python{version}"
    candidates = [
        shutil.which(name, path=os.environ.get("SPECPROF_TEST_PYTHONS", "")),
        *glob.glob(str(Path.home() / f".pyenv/versions/{version}.*/bin/{name}")),
        shutil.which(name, path=CACHE / f"pythons/{version}/bin"),  # where .ci/run installs it
        shutil.which(name),
    ]
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", "import ctypes"], capture_output=True).returncode == 0:
            return python
    if os.environ.get("SPECPROF_TEST_PYTHONS"):
        pytest.fail(f"SPECPROF_TEST_PYTHONS is set, and there is no {name}")
    return pytest.skip(f"no {name} on this machine")
