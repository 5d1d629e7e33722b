import itertools
import re
import signal
from contextlib import suppress

import pytest

import specprof
from specprof.analysis.report import analyse
from tests.support.installs import build_wheel, install_wheel
from tests.support.planted import last_words, planted_server
from tests.support.recordings import write_recording
from tests.support.reports import json_with_text
from tests.support.run import SAMPLE_ADAPTER

pytest_plugins = ["tests.support.tiers", "tests.support.parallel", "tests.support.cores"]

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


@pytest.fixture(scope="session")
def planted():
    """A two-rank transformers server that tests share."""
    with planted_server(2) as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    server = getattr(item, "funcargs", {}).get("planted")
    if report.failed and hasattr(server, "job"):  # some tests have a parameter of that name
        report.sections.append(("The shared server", last_words(server)))
    return report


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
        return json_with_text(report)

    return make


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def installed_from_wheel(tmp_path_factory, wheel):
    """The `specprof` command of a new environment outside the checkout."""
    return install_wheel(tmp_path_factory.mktemp("venv"), wheel)


@pytest.fixture
def any_server_adapter(tmp_path):
    """The options for the sample's adapter, less the signature that ties it to one server."""
    file = tmp_path / "adapter.py"
    file.write_text(re.sub(r"\nSIGNATURE.*", "", SAMPLE_ADAPTER.read_text()))
    return "--adapter", file
