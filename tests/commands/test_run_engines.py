"""`specprof run` on real engines, with ptrace forbidden."""

import os
import sys

import pytest

from tests.rigs import control
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.rig import ROOT, TRAFFIC, free_port, serve_command
from tests.support.run import (
    SPECPROF_WITHOUT_PTRACE,
    assert_counts_are_the_scripts_own,
    launched,
    run_to_end,
)
from tests.support.toy import SERVERS

pytestmark = [needs_injector, pytest.mark.engine(in_ci=False)]


def assert_counts_match(path, counts):
    report = cli.report(path)
    print(report["engine"], report["counts"], counts)
    assert report["counts"]["drafted"] == counts.drafted
    assert report["counts"]["accepted"] == counts.accepted > 0
    assert report["engine"]["ranks"] == 2
    assert report["budget_ms"]["transfer"] > 0


@pytest.mark.parametrize(("name", "version"), [("vllm", "0.33.0"), ("sglang", "1.0.1")])
def test_run_and_a_later_attach_count_as_the_engine_does(name, version, tmp_path):
    engine, port = control.ENGINES[name](version), free_port()
    control.install(engine)
    first, second = tmp_path / "first.specprof", tmp_path / "second.specprof"
    with launched(first, "--", *serve_command(name, version, "ngram", 2, port), cwd=ROOT) as run:
        run.wait_for(f"recording {name}", timeout_s=600)
        assert "waiting for the server to finish loading" in run.stderr
        control.wait(engine, port, pid=run.server_pid)

        def counted():
            return cli.report(first)["counts"]

        before = cli.wait_until(lambda: (counts := counted()) == counted() and counts)  # warm-up
        texts, counts = control.load(engine, port, TRAFFIC)
        cli.wait_until(lambda: counted()["drafted"] >= before["drafted"] + counts.drafted)
        print(before, counted(), counts)
        assert counted()["drafted"] - before["drafted"] == counts.drafted
        assert counted()["accepted"] - before["accepted"] == counts.accepted > 0
        run.process.kill()
        run.process.wait()

        options = {"command": SPECPROF_WITHOUT_PTRACE, "until": ("recording", "armed")}
        with cli.attached(run.server_pid, second, **options):
            texts_again, counts = control.load(engine, port, TRAFFIC)
        assert texts_again == texts
        assert_counts_match(second, counts)


def test_an_offline_vllm_script_is_counted_from_its_first_step(path):
    engine = control.ENGINES["vllm"]("0.33.0")
    control.install(engine)
    environment = os.environ | engine.environment(1)
    environment |= {"HOME": str(path.parent), "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    environment["PATH"] = f"{engine.venv}/bin:{environment['PATH']}"
    script = (SERVERS / "offline_vllm.py", engine.target("ngram"), TRAFFIC[0])
    result = run_to_end(path, "--", "python", *script, env=environment)
    print([line for line in result.stderr.splitlines() if line.startswith("recording")])
    assert_counts_are_the_scripts_own(result)
    assert "1 rank" in result.stdout
    assert cli.report(path)["engine"]["name"] == "vllm"


def test_an_offline_transformers_script_is_counted_from_its_first_step(path):
    result = run_to_end(path, "--", sys.executable, SERVERS / "offline_transformers.py")
    assert result.returncode == 0, result.stderr
    assert f"\n{cli.report(path)['steps']} forward passes" in result.stderr
