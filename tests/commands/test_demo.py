"""`specprof demo`, with its real pretrained model."""

import os
import re

import psutil
import pytest

import specprof
from tests.support import cli
from tests.support.machine import needs_injector

pytestmark = needs_injector


def run_demo(path, *options):
    """Runs until it has enough steps, and checks that it leaves nothing behind."""
    scratch = path.parent / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with cli.started("demo", "-o", path, "--duration", 300, *options, env=environment) as demo:
        demo.wait_for("recording", timeout_s=600)
        children = psutil.Process(demo.process.pid).children()
        cli.wait_until(lambda: len(specprof.load(path).step_times) >= 45, timeout_s=240)
        demo.stop()
        assert re.match(r"Helping: (.*\n)+Limit: (.*\n)+Action: ", demo.stdout)
    assert len(children) == 3  # two ranks and their guard
    assert not any(child.is_running() for child in children)
    assert not list(scratch.glob("specprof*"))
    return cli.report(path)


@pytest.mark.alone
def test_copying_traffic_over_a_slow_link_blames_the_link(path):
    report = run_demo(path, "--link-delay-ms", 5)
    assert report["tokens_per_step"] > 4
    assert report["budget_ms"]["transfer"] > 30 * 5
    assert report["verdict"]["limit"] == "interconnect"


@pytest.mark.alone
def test_open_traffic_leaves_much_for_a_better_proposer(path):
    report = run_demo(path, "--traffic", "open")
    assert report["tokens_per_step"] < 2
    assert report["coverage"] < 0.7
    assert report["what_if"]["proposer"]["gain"] > 1


@pytest.mark.slow
def test_a_model_that_does_not_load_gives_one_message(path):
    result = cli.run("demo", "--model", "./no-such-folder", "-o", path, cwd=path.parent)
    cli.assert_user_error(result, "did not start", "no-such-folder")
    assert not path.exists()
