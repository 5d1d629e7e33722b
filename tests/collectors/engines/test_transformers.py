"""`specprof attach` on a real transformers server."""

import json
import os
import signal
import threading

import pytest

import specprof
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.planted import planted_server

pytestmark = [needs_injector, pytest.mark.process]
LAYERS = 2
DELAY_MS = 48


def hooks_in(server):
    return send(server.port, ask="hooks")["hooks"]


@pytest.mark.parametrize(
    ("method", "name"), [("lookup", "prompt_lookup"), ("assistant", "assistant"), ("plain", None)]
)
def test_counts_are_exact_and_the_output_is_unchanged(planted, path, method, name):
    before = send(planted.port, tokens=40, method=method)
    with cli.attached(planted.pids[1], path):
        during = [send(planted.port, tokens=40, method=method) for _ in range(2)]
        assert hooks_in(planted) > 0
    assert hooks_in(planted) == 0
    assert during == [before, send(planted.port, tokens=40, method=method)]

    report = cli.report(path)
    assert (report["engine"]["method"], report["engine"]["ranks"]) == (name, 2)
    assert report["counts"]["drafted"] == 2 * before["drafted"]
    assert report["counts"]["accepted"] == 2 * before["accepted"]
    assert (before["accepted"] > 0) == (name is not None)
    recording = specprof.load(path)
    prefills = (recording.steps["kind"] == "prefill").sum()
    assert recording.steps["delivered"].sum() + prefills == 80
    assert len(recording.step_times) == len(recording.steps) == report["steps"]
    assert recording.requests["request"].nunique() == 2

    calls = recording.collectives.query("op == 'all_reduce' and phase == 'verify' and is_wait == 0")
    assert set(calls.groupby(["step", "rank"]).size()) == {2 * LAYERS + 1}
    assert report["collectives"]["all_reduce"]["calls"] == (2 * LAYERS + 1) * report["steps"]
    assert sum(report["budget_ms"].values()) == pytest.approx(report["step_ms"])


@pytest.fixture(scope="module")
def budget_with(planted, tmp_path_factory):
    def measure(**delays_ms):
        path = tmp_path_factory.mktemp("planted") / "run.specprof"
        with cli.attached(planted.pids[0], path):
            send(planted.port, tokens=120, delays_ms=delays_ms)
        return cli.report(path)

    return measure


@pytest.fixture(scope="module")
def undelayed(budget_with):
    return budget_with()["budget_ms"]


@pytest.mark.alone
@pytest.mark.parametrize(
    ("delays_ms", "expected_ms", "limit"),
    [
        ({"draft": DELAY_MS}, {"draft": DELAY_MS}, "draft-cost"),
        ({"verify": DELAY_MS}, {"verify": DELAY_MS}, None),
        ({"link": DELAY_MS / (2 * LAYERS)}, {"transfer": DELAY_MS}, "interconnect"),
        ({"sample": DELAY_MS}, {"sample": DELAY_MS}, "host"),
        ({"host": DELAY_MS}, {"host": DELAY_MS}, "host"),
        # One rank works longer and the other waits for it: half each, over the two.
        ({"rank1": 2 * DELAY_MS}, {"verify": DELAY_MS, "rank_wait": DELAY_MS}, "rank-skew"),
    ],
    ids=["draft", "forward", "link", "sample", "host", "slow rank"],
)
def test_a_planted_delay_shows_in_its_own_part(
    budget_with, undelayed, delays_ms, expected_ms, limit
):
    report = budget_with(**delays_ms)
    grown_ms = {part: ms - undelayed[part] for part, ms in report["budget_ms"].items()}
    print(delays_ms, grown_ms)
    expected = {part: expected_ms.get(part, 0) for part in grown_ms}
    assert grown_ms == pytest.approx(expected, abs=DELAY_MS / 3)
    assert sum(report["budget_ms"].values()) == pytest.approx(report["step_ms"])
    if limit is not None:
        assert report["verdict"]["limit"] == limit


def test_attaching_in_the_middle_of_a_draft_counts_only_the_targets_steps(planted, path):
    request = {"tokens": 100, "method": "assistant"}
    expected = send(planted.port, **request)
    stop, replies = threading.Event(), []

    def load():
        while not stop.is_set():
            replies.append(send(planted.port, **request))

    sender = threading.Thread(target=load)
    sender.start()
    try:
        result = cli.run("attach", "--pid", planted.pids[0], "-o", path, "--duration", 1)
    finally:
        stop.set()
        sender.join()
    assert result.returncode == 0, result.stderr
    assert all(reply == expected for reply in replies)
    steps = specprof.load(path).steps
    assert len(steps) > 3
    assert (steps["drafted"] == 3).mean() > 0.7
    assert (steps["kind"] == "prefill").sum() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_file_and_prints_the_report(planted, path, number):
    with cli.attached(planted.pids[0], path) as attach:
        send(planted.port, tokens=20)
        attach.stop(number)
        assert "tokens per step" in attach.stdout
    assert os.listdir(path.parent) == [path.name]
    assert hooks_in(planted) == 0


def test_a_killed_specprof_leaves_its_steps_readable_and_the_server_unhooked(planted, path):
    with cli.attached(planted.pids[0], path) as attach:
        reply = send(planted.port, tokens=20)
        cli.wait_until(lambda: specprof.load(path).steps["accepted"].sum() == reply["accepted"])
        attach.process.kill()
        attach.process.wait()
    cli.wait_until(lambda: hooks_in(planted) == 0, timeout_s=10)
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["accepted"]
    assert report["ended"] is None
    assert not report["damaged"]


def test_an_idle_server_shows_armed_and_gets_a_timestamped_file(planted, tmp_path):
    result = cli.run("attach", "--pid", planted.pids[0], "--duration", 2.5, cwd=tmp_path)
    assert result.returncode == 0
    assert "armed, waiting for traffic" in result.stderr
    assert "Limit:   Cannot tell yet: 0 decode steps" in result.stdout
    (file,) = tmp_path.iterdir()
    assert file.match("specprof-2*.specprof")
    assert file.name in result.stderr


def test_a_batched_generate_is_left_out_and_said_so(planted, path):
    with cli.attached(planted.pids[0], path):
        send(planted.port, tokens=5, method="plain", batch=2)
    report = cli.report(path)
    assert report["steps"] == 0
    assert "left out" in report["notices"][0]


@pytest.mark.alone
def test_one_server_is_never_mistaken_for_another(planted, path):
    # Both have this process as their parent, and neither names its rendezvous.
    with planted_server(2) as other:
        both = cli.run("attach", "--pid", os.getpid(), "-o", path)
        cli.assert_user_error(
            both, "2 servers", f"--pid {other.pids[0]}", f"--pid {planted.pids[0]}"
        )
        with cli.attached(other.pids[0], path) as attach:
            reply = cli.outlast_first_moments(path, lambda: send(other.port, tokens=30))
            assert hooks_in(planted) == 0

            os.kill(other.pids[0], signal.SIGKILL)
            assert attach.process.wait(30) == 0
            assert attach.stderr.count(" exited") == 1
            assert "tokens per step" in attach.stdout
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["accepted"] > 0
    assert "exited" in report["ended"]
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.alone
def test_compiling_under_the_probe_works_and_compiled_code_is_not_hooked(tmp_path):
    with planted_server(1) as server:
        with cli.attached(server.pids[0], tmp_path / "first"):
            send(server.port, tokens=20)
            compiled = send(server.port, ask="compile")
        assert send(server.port, ask="compile") == compiled
        with cli.attached(server.pids[0], tmp_path / "second"):
            reply = send(server.port, tokens=30)
    assert cli.report(tmp_path / "first")["budget_ms"]["transfer"] == 0
    report = cli.report(tmp_path / "second")
    assert report["counts"]["accepted"] == reply["accepted"]
    assert report["budget_ms"]["verify"] is None
    assert "torch.compile" in report["not_measured"]["verify"]


@pytest.mark.alone
def test_with_models_on_several_devices_counts_are_exact_and_phase_times_are_absent(path):
    with planted_server(1, "--claim-cuda") as server, cli.attached(server.pids[0], path):
        reply = send(server.port, tokens=120)
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["accepted"] > 0
    assert report["tokens_per_s"] > 0
    assert {*report["phase_ms"].values(), *report["budget_ms"].values()} == {None}
    assert report["collectives"] is None
    assert report["verdict"]["limit"] == "unknown"
    trace = path.with_suffix(".json")
    assert cli.run("export", path, "-o", trace).returncode == 0
    assert {e["name"] for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"} == {
        "step"
    }
