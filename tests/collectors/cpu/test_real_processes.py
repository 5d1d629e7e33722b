"""A toy server with and without its core. Other tests may load the machine meanwhile."""

import os
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import specprof
from specprof.analysis.measure.machine.cpu import SHORTEST_STEPPING_S
from specprof.analysis.report import analyse
from specprof.model.figure import Bound
from tests.support import cli
from tests.support.starving import starved
from tests.support.toy import ADAPTER_FILE, toy_server

pytestmark = pytest.mark.process


@contextmanager
def attached_toy(path, verify_s):
    with toy_server("busy") as toy:
        toy.ask(set={"verify_s": verify_s})
        with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE):
            cli.wait_until(path.exists)
            yield toy


def sampled_ns(path):
    return specprof.load(path).cpu_samples["duration_ns"].sum()


def record_enough(path):
    enough_ns = sampled_ns(path) + 1.5e9 * SHORTEST_STEPPING_S
    cli.wait_until(lambda: sampled_ns(path) > enough_ns)


def cpu_of(path):
    return analyse(specprof.load(path)).cpu


def test_a_server_that_shares_its_core_with_busy_loops_is_starved(tmp_path):
    path = tmp_path / "run.specprof"
    with toy_server("busy") as toy, starved([toy.pid], loops=3):
        toy.ask(set={"verify_s": 0})
        with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE):
            cli.wait_until(path.exists)
            record_enough(path)
    cpu = cli.report(path)["cpu"]
    assert (cpu["is_starved"], cpu["rank"], cpu["allowed_cores"]) == (True, 0, 1)
    assert cpu["waited_share"] > 0.5
    assert cpu["waited_s"] > cpu["ran_s"] > 0


def test_a_busy_server_waits_only_for_the_time_in_which_it_does_not_run(tmp_path):
    """So alone on the machine it is not starved, and under others' load it rightly may be."""
    with attached_toy(path := tmp_path / "run.specprof", verify_s=0):
        record_enough(path)
    cpu, samples = cpu_of(path), specprof.load(path).cpu_samples
    ran_share = samples["ran_ns"].sum() / samples["duration_ns"].sum()
    assert cpu.waited_share.value < 1 - ran_share + 0.1
    assert not cpu.is_starved or ran_share < 0.85
    assert cpu.allowed_cores == len(psutil.Process().cpu_affinity())


def test_a_server_that_mostly_sleeps_beside_busy_loops_is_not_starved(tmp_path):
    with attached_toy(path := tmp_path / "run.specprof", 0.3) as toy, starved([toy.pid], loops=2):
        record_enough(path)
    assert not cpu_of(path).is_starved


@pytest.fixture
def tight_cgroup():
    """A new one below ours, with a fifth of a core. Version 2 would need a change to ours."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    ours = next((path for _, names, path in lines if "cpu" in names.split(",")), None)
    if ours is None:
        pytest.skip("this machine has no CPU cgroups of version 1")
    folder = Path(f"/sys/fs/cgroup/cpu{ours}", f"specprof-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made here: {error}")
    try:
        (folder / "cpu.cfs_quota_us").write_text("20000")
        yield folder
    finally:
        folder.rmdir()


def test_a_server_under_a_real_limit_is_starved_by_it(tmp_path, tight_cgroup):
    with attached_toy(path := tmp_path / "run.specprof", verify_s=0) as toy:
        (tight_cgroup / "cgroup.procs").write_text(str(toy.pid))
        record_enough(path)
    cpu = cpu_of(path)
    assert (cpu.is_starved, cpu.limit_cores) == (True, 0.2)
    assert 0 < cpu.throttled_share.value <= cpu.waited_share.value
    assert cpu.throttled_share.bound is Bound.AT_MOST
