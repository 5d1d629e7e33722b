"""`specprof attach --url` on real servers that restart, or have no metrics.

That it agrees with the probe and the log is tested on the servers of test_engines.py and
test_llamacpp_engine.py.
"""

import os
import signal
from contextlib import ExitStack

import pytest

import specprof
from tests.rigs.base import PROMPTS
from tests.rigs.control import NO_METRICS
from tests.support import by_url, cli
from tests.support.llamacpp import NEWEST, SMALL_TARGET
from tests.support.rig import free_port, running_rig

TOKENS = 16


def llama(folder, method, *flags, port=None):
    log = folder / "server.log"
    return running_rig("llamacpp", NEWEST, method, 1, (*SMALL_TARGET, *flags), log, port=port)


@pytest.mark.engine(in_ci=True)
def test_a_restart_continues_the_run_and_another_method_begins_one(tmp_path, path):
    port, sent = free_port(), []

    def delivered():
        return specprof.load(path).windows["delivered"].sum()

    def send(rig):
        sent.append(rig.load([PROMPTS["copy"]], tokens=TOKENS)[1])

    def wait_for_all():
        cli.wait_until(lambda: delivered() == len(sent) * (TOKENS - 1))

    with ExitStack() as recording:
        with llama(tmp_path, "ngram", port=port) as rig:
            attach = recording.enter_context(by_url.attached(port, path))
            send(rig)
            wait_for_all()
        attach.wait_for("waiting")
        with llama(tmp_path, "ngram", port=port) as rig:
            send(rig)
            wait_for_all()
            # The next restart and its request fall between two polls, and no counter is lower.
            attach.process.send_signal(signal.SIGSTOP)
        with llama(tmp_path, "none", port=port) as rig:
            send(rig)
            attach.process.send_signal(signal.SIGCONT)
            wait_for_all()
    by_run = specprof.load(path).windows.groupby("run")[["delivered", "accepted"]].sum()
    assert sent[0].accepted > 0
    assert by_run["delivered"].tolist() == [2 * (TOKENS - 1), TOKENS - 1]
    assert by_run["accepted"].tolist() == pytest.approx([2 * sent[0].accepted, 0], abs=2)
    facts = specprof.load(path).facts
    assert [run.method for run in facts.runs] == ["ngram-simple", None]
    assert any("restarted" in notice for notice in facts.notices)


@pytest.mark.engine(in_ci=False)
def test_llamacpp_without_metrics_gives_a_sample_of_its_steps(tmp_path, path):
    with llama(tmp_path, "ngram", NO_METRICS, "--api-key", "k") as rig:
        refused = cli.run("attach", "--url", rig.port, "-o", path)
    cli.assert_user_error(refused, "401", "SPECPROF_API_KEY")
    with llama(tmp_path, "ngram", NO_METRICS) as rig, by_url.attached(rig.port, path):
        _, counts = rig.load([PROMPTS["copy"]], tokens=600)
    report = cli.report(path)
    print(report["tokens_per_step"], report["counts"], counts)
    true = (counts.tokens - 1) / (counts.tokens - 1 - counts.accepted)
    assert report["tokens_per_step"] == pytest.approx(true, rel=0.15)
    assert "/slots" in specprof.load(path).facts.estimated["tokens_per_step"]


@pytest.mark.engine(in_ci=False)
def test_sglang_without_metrics_gives_the_steps_that_it_times(tmp_path, path):
    with running_rig("sglang", "1.0.1", "eagle", 1, (NO_METRICS,), tmp_path / "server.log") as rig:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SPECPROF_A")}
        with by_url.attached(rig.port, path, "--kernels", 4, env=environment):
            _, counts = rig.load(tokens=200)
    report, facts = cli.report(path), specprof.load(path).facts
    print(report["accept_length"], report["step_ms"], report["counts"], counts)
    true = 1 + counts.accepted / (counts.drafted / 4)
    assert report["accept_length"] == pytest.approx(true, rel=0.05)
    assert report["step_ms"] > 0
    assert "accept_length" in facts.estimated
    assert "--admin-api-key" in facts.burst["problem"]
