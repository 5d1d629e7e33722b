"""Which tests a run takes, by their markers. pyproject.toml says what each marker means."""

import sys
import threading

import pytest

from tests.support.gpus import HAS_REAL_GPU, IS_ON_SIMULATOR

QUICK, PLAIN, ENGINES, MATRIX = range(4)  # each tier includes those before it
FIRST_TIER = {"lengthy": PLAIN, "process": PLAIN, "alone": ENGINES, "slow": ENGINES}
MAY_START_A_PROCESS = {"process", "alone", "slow", "engine", "gpu"}
PROCESS_STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}

_forbids_processes = False


def pytest_addoption(parser):
    for option, tier, text in [
        ("--quick", QUICK, "only quick tests that start no process"),
        ("--engines", ENGINES, "add slow tests and a few real engines"),
        ("--matrix", MATRIX, "add every real-engine configuration"),
    ]:
        parser.addoption(
            option, action="store_const", dest="tier", const=tier, default=PLAIN, help=text
        )


def pytest_configure():
    sys.addaudithook(_fail_if_a_process_starts)


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "on_simulator" and not IS_ON_SIMULATOR:
        return True  # test_simulator.py runs these in the rig's Python
    # Other files import packages that a GPU machine may lack.
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return collection_path.parent.name != "gpu" or None
    return None


def pytest_collection_modifyitems(config, items):
    tier = config.getoption("tier")
    config.hook.pytest_deselected(items=[item for item in items if not _is_in(tier, item)])
    items[:] = [item for item in items if _is_in(tier, item)]


def _is_in(tier, item):
    needed = [FIRST_TIER.get(mark.name, QUICK) for mark in item.iter_markers()]
    if engine := item.get_closest_marker("engine"):
        needed.append(ENGINES if engine.kwargs["in_ci"] else MATRIX)
    if gpu := item.get_closest_marker("gpu"):
        if gpu.kwargs.get("real") and not HAS_REAL_GPU:
            return False
        needed.append(PLAIN if HAS_REAL_GPU or IS_ON_SIMULATOR else ENGINES)
    return tier >= max(needed, default=QUICK)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _forbids_processes
    markers = {mark.name for mark in item.iter_markers()}
    _forbids_processes = not (markers & MAY_START_A_PROCESS or IS_ON_SIMULATOR)
    try:
        return (yield)
    finally:
        _forbids_processes = False


def _fail_if_a_process_starts(event, _arguments):
    is_forbidden = _forbids_processes and event in PROCESS_STARTS
    # Another thread may be left over from an earlier test.
    if is_forbidden and threading.current_thread() is threading.main_thread():
        pytest.fail("this test starts a process, so it needs @pytest.mark.process")
