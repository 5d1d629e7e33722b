"""Attaching and detaching again and again, on static and shared builds of CPython."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from specprof.collectors.probe.core.loading import SLOWER
from specprof.model.state import State
from tests.support.cli import wait_until
from tests.support.machine import PYTHON_VERSIONS, find_python
from tests.support.toy import Probed, toy_server

pytestmark = pytest.mark.process
CYCLES = 5
OLDEST, NEWEST = PYTHON_VERSIONS[0], PYTHON_VERSIONS[-1]
LAUNCHER = 'extern "C" int Py_BytesMain(int, char **);'
LAUNCHER += "int main(int count, char **words) { return Py_BytesMain(count, words); }"


def shared_build(python, version):
    """A program beside that one, which finds the same library but takes its code from libpython."""
    prefix, name = Path(python).parents[1], f"libpython{version}.so.1.0"
    (library,) = {*prefix.glob(f"lib/{name}"), *prefix.glob(f"lib/*-linux-gnu/{name}")}
    program = prefix / f"bin/python{version}-shared"
    command = ["g++", "-mbranch-protection=standard", "-x", "c++", "-", "-x", "none", library]
    command += [f"-Wl,-rpath,{library.parent}", "-o", program]
    subprocess.run(command, input=LAUNCHER, text=True, check=True)
    return program


@pytest.fixture(scope="module", params=["oldest-static", "oldest-shared", "static", "shared"])
def build(request):
    """The oldest from conda-forge, and the newest from Debian, which has BTI."""
    if "SPECPROF_TEST_GUEST" not in os.environ:
        pytest.skip("needs the guest's interpreters: run `python -m tests.arm`")
    is_oldest, is_shared = "oldest" in request.param, "shared" in request.param
    version = OLDEST if is_oldest else NEWEST
    python = find_python(version) if is_oldest else f"/usr/bin/python{version}"
    return (shared_build(python, version) if is_shared else python), is_shared


def assert_is_linked_so(toy, is_shared):
    assert ("libpython" in Path(f"/proc/{toy.pid}/maps").read_text()) == is_shared


def assert_ran_in_c(toy, probed):
    assert "libspecprof-core" in Path(f"/proc/{toy.pid}/maps").read_text()
    assert not [notice for notice in probed.attachment.facts.notices if SLOWER in notice]


def test_a_busy_server_loses_no_step_and_computes_the_same(build):
    python, is_shared = build
    with toy_server("busy", python=python) as toy:
        assert_is_linked_so(toy, is_shared)
        before = toy.footprint()
        for _ in range(CYCLES):
            with Probed(toy.pid) as probed:
                probed.wait_for(State.RECORDING)
                first = toy.ask()["steps"]
                probed.wait_for_steps(10)
                last = toy.ask()["steps"]
            accepted = probed.table("steps")["accepted"].to_numpy()
            assert len(accepted) >= max(last - first - 1, 10)
            assert set(np.diff(accepted) % 4) == {1}  # the server's step number, modulo 4
            assert probed.attachment.facts.lost_steps == 0
            assert_ran_in_c(toy, probed)
        wait_until(lambda: toy.footprint() == before)
        assert toy.ask()["wrong"] == 0


def test_an_idle_server_has_every_step_counted(build):
    python, is_shared = build
    with toy_server("queue", python=python) as toy:
        assert_is_linked_so(toy, is_shared)
        before = toy.footprint()
        for _ in range(CYCLES):
            # Emulated, the probe can load for longer than it may hold up the server's first step.
            with Probed(toy.pid) as probed:
                toy.ask(run=0)
                probed.wait_for(State.RECORDING)
                toy.ask(run=8)
            assert probed.table("steps")["accepted"].tolist() == [1, 2, 3, 0] * 2
            assert_ran_in_c(toy, probed)
        wait_until(lambda: toy.footprint() == before)
        assert toy.ask()["wrong"] == 0
