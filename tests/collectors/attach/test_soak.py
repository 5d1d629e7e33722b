"""A short, seeded run of `python -m tests.soak`. Its limits in seconds are left to the long one."""

import signal
from functools import partial
from random import Random

import pytest

from tests.soak import cycles, helper_deaths, kills
from tests.soak.footprint import assert_no_growth, footprint
from tests.support.machine import find_python, needs_injector
from tests.support.toy import ADAPTER, Probed, toy_server

pytestmark = [needs_injector, pytest.mark.slow]
SIGNALS = [(signal.SIGKILL, moment) for moment in kills.MOMENTS[1:]]


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_cycles_leave_nothing_in_the_server(version, tmp_path):
    cycles.soak(find_python(version), 8, Random(version), tmp_path)


@pytest.mark.parametrize(
    ("mode", "version"), list(zip(helper_deaths.MODES, ("3.14", "3.10", "3.12"), strict=True))
)
def test_the_server_outlives_the_helper(mode, version):
    tally = helper_deaths.soak(find_python(version), mode, 25, Random(mode))
    assert tally["in_a_call"] > 0


def test_the_soak_would_see_a_leak():
    leak = "import sys; sys.leak = open('/dev/null'), b'.' * 2**23"
    with toy_server("busy") as toy:
        before = footprint(toy.pid)
        with Probed(toy.pid, f"{leak}\n{ADAPTER}") as probed:
            probed.wait_for_steps(1)
        growth = footprint(toy.pid) - before
    assert (growth.descriptors, growth.threads) == (1, 0)
    assert growth.memory_kb >= 2**13
    with pytest.raises(AssertionError, match="grew"):
        assert_no_growth(growth)


def test_the_soak_would_see_one_object_that_each_attach_leaves(monkeypatch, tmp_path):
    leak = "import sys; vars(sys).setdefault('kept', []).append([])"
    adapter = f"{ADAPTER}\n_hooks = hooks\ndef hooks(*given):\n {leak}\n return _hooks(*given)"
    monkeypatch.setattr(cycles, "Probed", partial(Probed, adapter=adapter))
    monkeypatch.setattr(cycles, "HASTY_SHARE", 0)
    with pytest.raises(AssertionError, match=r"^3 Python objects were left"):
        cycles.soak(find_python("3.14"), 4, Random(0), tmp_path)


def test_a_server_with_more_threads_than_malloc_has_arenas_does_not_grow():
    """There, each attach's thread gets another arena."""
    start_threads = (
        "import threading, time\n"
        "for _ in range(16): threading.Thread(target=time.sleep, args=[999], daemon=True).start()"
    )
    with toy_server("busy", prefix=("env", "MALLOC_ARENA_MAX=8")) as toy:
        toy.ask(set=cycles.RESTING)
        sizes_kb = []
        for adapter in (f"{start_threads}\n{ADAPTER}", *[ADAPTER] * 6):
            with Probed(toy.pid, adapter) as probed:
                probed.wait_for_steps(1)
            sizes_kb.append(footprint(toy.pid).memory_kb)
            toy.ask(collect=True)
    assert sizes_kb[-1] - sizes_kb[1] < 700  # loading the probe takes over 250 each time


def test_a_server_that_never_collects_garbage_gains_little_of_it():
    with toy_server("busy") as toy:
        toy.ask(gc=False, set=cycles.RESTING)
        objects = []
        for _ in range(3):
            with Probed(toy.pid) as probed:
                probed.wait_for_steps(1)
            footprint(toy.pid)
            objects.append(toy.ask(count=True)["objects"])
    assert objects[2] - objects[1] < 30  # the probe's modules are over a thousand


@pytest.mark.parametrize(
    ("number", "moment"),
    [*SIGNALS, pytest.param(signal.SIGSTOP, "injecting", marks=pytest.mark.slow)],
)
def test_the_server_ends_up_unhooked_and_the_file_opens(number, moment, path):
    with toy_server("busy") as toy:
        toy.ask(set=cycles.RESTING)
        kills.interrupt(toy, number, moment, Random(moment), path)
