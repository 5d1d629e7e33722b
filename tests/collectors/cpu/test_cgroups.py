"""Finding a process's CPU limit and its throttling, in made-up cgroups of both versions."""

import os

import pytest

from specprof.collectors.cpu.cgroups import CpuCgroups
from tests.support.fake_proc import PID, FakeProc
from tests.support.recordings import MS

both_versions = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def proc(tmp_path):
    return FakeProc(tmp_path)


@both_versions
@pytest.mark.parametrize(
    ("mount", "cgroup", "own", "limited"),
    [
        pytest.param({}, "/pod/server", "pod/server", "pod/server", id="its own limit"),
        pytest.param({}, "/pod/server", "pod/server", "pod", id="an ancestor's"),
        pytest.param({"at": "/my cgroups"}, "/a:b", "a:b", "a:b", id="odd names"),
        pytest.param({}, "/", "", "", id="from inside its namespace"),
        pytest.param({"top": "/docker/1"}, "/docker/1", "", "", id="inside, without a namespace"),
        pytest.param({"top": "/../b", "viewer": PID}, "/../b", "", "", id="from a sidecar"),
    ],
)
def test_a_limit_and_its_throttling_are_found(proc, version, mount, cgroup, own, limited):
    proc.set_cgroup(version, proc.mount(version), cores=8 if "viewer" in mount else None)
    top = proc.mount(version, **mount)
    proc.join(version, cgroup)
    proc.set_cgroup(version, top / own)
    proc.set_cgroup(version, top / limited, cores=1.5, throttled_ms=100)
    cgroups = CpuCgroups(proc.folder)
    before = cgroups.read()
    proc.set_cgroup(version, top / limited, cores=1.5, throttled_ms=350)
    now = cgroups.read()
    assert (now.limit_cores, now.throttled_since_ns(before)) == (1.5, 250 * MS)


@both_versions
def test_of_two_limits_the_tighter_and_the_longer_throttling_count(proc, version):
    top, cgroups, readings = proc.mount(version), CpuCgroups(proc.folder), []
    proc.join(version, "/pod/server")
    for times in (1, 2):
        proc.set_cgroup(version, top / "pod", cores=4, throttled_ms=300 * times)
        proc.set_cgroup(version, top / "pod/server", cores=2, throttled_ms=200 * times)
        readings.append(cgroups.read())
    assert (readings[1].limit_cores, readings[1].throttled_since_ns(readings[0])) == (2, 300 * MS)


def test_a_limit_above_our_namespace_shows_in_the_local_count(proc):
    top, cgroups, readings = proc.mount(2), CpuCgroups(proc.folder), []
    proc.join(2, "/")
    for throttled_us in (1000, 5000):
        proc.write(top / "cpu.stat.local", f"throttled_usec {throttled_us}\n")
        readings.append(cgroups.read())
    assert (readings[1].limit_cores, readings[1].throttled_since_ns(readings[0])) == (None, 4 * MS)


@both_versions
def test_a_process_that_moves_is_not_given_the_past_of_its_new_cgroup(proc, version):
    top, cgroups = proc.mount(version), CpuCgroups(proc.folder)
    proc.set_cgroup(version, top / "free")
    proc.set_cgroup(version, top / "tight", cores=1, throttled_ms=9000)
    proc.join(version, "/free")
    before = cgroups.read()
    proc.join(version, "/tight")
    now = cgroups.read()
    assert (before.limit_cores, now.limit_cores, now.throttled_since_ns(before)) == (None, 1, 0)


@both_versions
@pytest.mark.parametrize("cgroup", ["/../outside", "/missing", ""])
def test_a_cgroup_that_is_out_of_sight_is_not_taken_for_another(proc, version, cgroup):
    top = proc.mount(version)
    proc.set_cgroup(version, top, cores=8)
    proc.set_cgroup(version, top.parent / "outside", cores=8)
    proc.join(version, cgroup)
    assert CpuCgroups(proc.folder).read() is None


@pytest.mark.parametrize("text", ["", "100000 0", "lots 100000", "9" * 5000, None])
def test_nonsense_is_no_limit(proc, text):
    top = proc.mount(2)
    proc.join(2, "/")
    proc.write(top / "cpu.max", text or "")
    if text is None:
        (top / "cpu.max").unlink()
        os.mkfifo(top / "cpu.max")
    assert CpuCgroups(proc.folder).read().limit_cores is None
