import itertools
import json
import signal
import sys
from contextlib import contextmanager, suppress

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.reports.json_report import as_json
from specprof.reports.text import as_text
from specprof.samples.launcher import ENVIRONMENT, running_server
from tests.support.gpus import HAS_REAL_GPU, IS_ON_SIMULATOR
from tests.support.installs import build_wheel, install_wheel
from tests.support.recordings import write_recording
from tests.support.toy import SERVERS

with suppress(ModuleNotFoundError):  # the GPU tests run without it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=100, database=None
    )
    settings.load_profile("seeded")


# Under nohup, the commands that tests start would inherit an ignored SIGHUP. A handler they do not.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# Likewise SIGINT, in a script's background job.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--engines", action="store_true", help="add slow tests and a few real engines")
    parser.addoption("--matrix", action="store_true", help="add every real-engine configuration")


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "on_simulator" and not IS_ON_SIMULATOR:
        return True  # test_simulator.py runs these in the rig's Python
    # Other files import packages that a GPU machine may lack.
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return collection_path.parent.name != "gpu" or None
    return None


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        mark = item.get_closest_marker("engine")
        if item.name.startswith("test_a_burst_sees") and "-tp1" in item.name:
            return False  # one rank has no all-reduce
        if (gpu := item.get_closest_marker("gpu")) and not HAS_REAL_GPU:
            simulates = IS_ON_SIMULATOR or any(map(config.getoption, ("--engines", "--matrix")))
            return simulates and not gpu.kwargs.get("real")
        if config.getoption("--matrix"):
            return True
        if mark is None:
            return config.getoption("--engines") or not item.get_closest_marker("slow")
        return config.getoption("--engines") and mark.kwargs["in_ci"]

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@contextmanager
def planted_server(ranks, *flags):
    environment = dict(ENVIRONMENT)
    if "--cuda" in flags:
        del environment["CUDA_VISIBLE_DEVICES"]
    command = [sys.executable, str(SERVERS / "planted.py"), *flags]
    with running_server(command, ranks, environment=environment) as server:
        yield server


@pytest.fixture(scope="session")
def planted():
    """A two-rank transformers server that tests share."""
    with planted_server(2) as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.specprof"


@pytest.fixture
def recorded(tmp_path):
    """Makes a recording of known steps."""
    names = (tmp_path / f"{number}.specprof" for number in itertools.count())
    return lambda steps, **facts: specprof.load(write_recording(next(names), steps, **facts))


@pytest.fixture
def report_of(recorded):
    """Makes the JSON report of known steps, with the text report as `text`."""

    def make(steps, baseline=None, references=None, **facts):
        report = analyse(recorded(steps, **facts), baseline, references)
        return json.loads(json.dumps(as_json(report), allow_nan=False)) | {"text": as_text(report)}

    return make


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def installed_from_wheel(tmp_path_factory, wheel):
    """The `specprof` command of a new environment outside the checkout."""
    return install_wheel(tmp_path_factory.mktemp("venv"), wheel)
