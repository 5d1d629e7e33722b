"""How pytest-xdist shares the tests out.

Tests that share a fixture go to one worker, so that it is made once. One worker takes the tests
that need an idle machine, and runs them when all other workers have ended.
"""

import fcntl
import os
from pathlib import Path

import pytest

from tests.support.tiers import QUICK

NEEDS_AN_IDLE_MACHINE = {"alone", "engine", "gpu"}
SHARED_BY_FILES = {"planted", "wheel"}  # costly fixtures, which tests that run alone use too
MOST_WORKERS = 8
MACHINE = pytest.StashKey()  # a file: each worker holds a shared lock on it


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    if "SPECPROF_SNAPSHOTS" in os.environ:
        return 0  # several tests write to one file
    per_core = 1 if config.getoption("tier") == QUICK else 2  # a test of a server often waits
    return min(per_core * (os.cpu_count() or 1), MOST_WORKERS)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return (yield)
    config.stash[MACHINE] = (Path(config.getoption("basetemp")).parent / "machine.lock").open("a")
    fcntl.flock(config.stash[MACHINE], fcntl.LOCK_SH)
    for item in items:
        if group := _group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    result = yield
    # Engines come last of all, since a new machine may still be building them.
    items.sort(key=lambda item: (_runs_alone(item), bool(item.get_closest_marker("engine"))))
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)  # so that the wait is outside the test's time limit
def pytest_runtest_protocol(item):
    if MACHINE in item.config.stash and _runs_alone(item):
        fcntl.flock(item.config.stash[MACHINE], fcntl.LOCK_EX)
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    if MACHINE in session.config.stash:
        with session.config.stash[MACHINE] as file:
            fcntl.flock(file, fcntl.LOCK_UN)  # a forked process may still have it open


def _runs_alone(item):
    return any(mark.name in NEEDS_AN_IDLE_MACHINE for mark in item.iter_markers())


def _group_of(item):
    if _runs_alone(item) or SHARED_BY_FILES.intersection(item.fixturenames):
        return "serial"
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    if any(definitions[-1].scope == "module" for definitions in fixtures):
        return ".".join(item.path.with_suffix("").parts[-2:])
    return None
