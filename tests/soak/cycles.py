"""Attach and detach cycles on the toy server, which checks every result of its own."""

import time

import numpy as np

import specprof
from specprof.collectors.procfs import process_status
from tests.soak.footprint import SAMPLES, assert_no_growth, footprint
from tests.support import cli
from tests.support.toy import ADAPTER_FILE, Probed, toy_server

RESTING = {"verify_s": 0.02, "is_churning": False}
CHURNING_SHARE, HASTY_SHARE = 0.15, 0.15
COMMAND_EVERY = 20
WARM_UP_SHARE = 0.2
SIGNAL_STATE = ("SigBlk", "SigIgn", "SigCgt", "TracerPid")


def soak(python, cycles, random, folder):
    """Returns the growth in footprint and in Python objects after the first fifth of them."""
    with toy_server("churn", python=python) as toy:
        toy.ask(set=RESTING)
        before, signals = toy.footprint(), signal_state(toy.pid)
        load_what_stays(toy)
        for cycle in range(cycles):
            if cycle == max(round(cycles * WARM_UP_SHARE), 1):
                warm, warm_objects = footprint(toy.pid), live_objects(toy)
            if cycle % COMMAND_EVERY == 0:
                by_command(toy, folder / f"{toy.pid}-{cycle}.specprof")
            else:
                by_collector(toy, random)
            assert toy.ask()["wrong"] == 0, "a result changed"
        growth = footprint(toy.pid) - warm
        assert_unharmed(toy, before)
        assert signal_state(toy.pid) == signals
        objects = live_objects(toy) - warm_objects
    assert_no_growth(growth)
    assert objects <= 0, f"{objects} Python objects were left in the server"
    return growth, objects


def load_what_stays(toy):
    """The server keeps the adapter's module, which a hasty cycle may end too early to load."""
    with Probed(toy.pid) as probed:
        probed.wait_for_steps(1)


def live_objects(toy):
    """The least of a few counts, since the toy's own threads may be holding some."""
    return min(toy.ask(collect=True)["objects"] for _ in range(SAMPLES))


def by_collector(toy, random):
    """The load is heaviest while the injector works, which is when it could do harm."""
    toy.ask(set={"verify_s": 0.001, "is_churning": random.random() < CHURNING_SHARE})
    with Probed(toy.pid) as probed:
        toy.ask(set=RESTING)
        if random.random() < HASTY_SHARE:  # detach while the probe is still starting
            time.sleep(random.uniform(0, 0.1))
            return
        probed.wait_for_steps(random.randint(2, 5))
    assert not toy.ask()["hooked"]
    assert_every_step(probed.table("steps"))


def by_command(toy, path):
    with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE):
        first = toy.ask()["steps"]
        cli.wait_until(lambda: toy.ask()["steps"] > first + 3)
    assert not toy.ask()["hooked"]
    steps = specprof.load(path).steps
    assert len(steps) >= 3
    assert_every_step(steps)


def assert_every_step(steps):
    """The toy accepts 0, 1, 2 and 3 tokens in turn."""
    assert (np.diff(steps["accepted"].to_numpy(int)) % 4 == 1).all(), "a step is missing"


def assert_unharmed(toy, before):
    cli.wait_until(lambda: toy.footprint() == before)
    steps = toy.ask()["steps"]
    cli.wait_until(lambda: toy.ask()["steps"] > steps)
    assert toy.ask()["wrong"] == 0, "a result changed"


def signal_state(pid):
    status = process_status(pid)
    return [status[name] for name in SIGNAL_STATE]
