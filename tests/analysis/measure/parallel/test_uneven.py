"""A replica that does far worse than the best is named, and noise never is."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import specprof
from specprof.analysis.report import analyse
from specprof.reports.json_report import as_json
from tests.support.logs import report, vllm_run, vllm_window
from tests.support.paths import CASES
from tests.support.recordings import Step, write_recording

CASE = CASES / "inputs" / "vllm_dp_api_servers.log"


def evidence(result):
    found = [
        f["evidence"] for f in result["verdict"]["findings"] if f["cause"] == "uneven-replicas"
    ]
    assert all(len(each) < 120 for each in found)
    return found[0] if found else None


def server(*replicas, windows=8):
    """Each replica has an API server of its own."""
    return "".join(
        vllm_run(1, 10 * at, pid=500 + number, engine=number, **own)
        for at in range(windows)
        for number, own in enumerate(replicas)
    )


def of_steps(path, *replicas):
    steps = [step for together in zip(*replicas, strict=True) for step in together]
    recording = specprof.load(write_recording(path, steps, ranks=1))
    recording.steps["replica"] = recording.steps["step"] % len(replicas)
    recording.facts = replace(recording.facts, replicas=len(replicas))
    return as_json(analyse(recording))


def test_a_replica_whose_drafts_are_rejected_is_named_with_its_first_position():
    result = report(CASE.read_text())
    assert len(result["runs"]) == 1
    assert (result["accept_length"], result["step_ms"]) == approx((1.91, 40))
    assert result["tokens_per_s"] == approx(191)
    assert result["accepted_by_position"] == approx([0.41, 0.3, 0.2])
    assert [each["tokens_per_step"] for each in result["by_replica"]] == approx([1.02, 2.8])
    assert [each["tokens_per_s"] for each in result["by_replica"]] == approx([51, 140])
    assert evidence(result) == (
        "replica 0 accepts 2% of its drafts' first tokens, against 80% on replica 1"
    )
    assert "too-little-data" not in str(result["verdict"]["findings"])


def test_a_slow_replica_is_named_and_its_windows_are_not_taken_for_idle():
    result = report(server({}, {"step_ms": 50}, {}))
    assert [each["step_ms"] for each in result["by_replica"]] == approx([25, 50, 25])
    assert "replica 1 takes 50.0 ms a step, against 25.0 ms on replica" in evidence(result)


def test_a_longer_step_at_a_larger_batch_is_even():
    assert evidence(report(server({}, {"step_ms": 50, "running": 16}))) is None


def test_a_light_load_is_named_only_beside_a_queue():
    log = server({"running": 2}, {"running": 16})
    assert evidence(report(log)) is None
    queued = log.replace("16 reqs, Waiting: 0", "16 reqs, Waiting: 9")
    assert evidence(report(queued)) == (
        "replica 0 runs 2.0 requests, while replica 1 runs 16.0 and has a queue"
    )
    assert evidence(report(queued.replace("Waiting: 0", "Waiting: 3"))) is None


def test_two_windows_are_too_few():
    assert evidence(report(server({}, {"shares": (0.02, 0, 0)}, windows=2))) is None


@pytest.mark.parametrize("seed", range(12))
def test_even_replicas_are_not_named_however_noisy_their_windows(seed):
    draw, lines = np.random.default_rng(seed), []
    for at in range((3, 4, 8, 30)[seed % 4]):
        for replica in range((2, 4, 8)[seed % 3]):
            drafts, share = round(400 * draw.lognormal(0, 0.4)), draw.uniform(0.05, 0.95)
            reached = [round(drafts * share**position) for position in (1, 2, 3, 4)]
            line = vllm_window(10 * at, draw.choice([2, 2, 2, 9]), drafts, reached, engine=replica)
            lines.append(line.replace("Waiting: 0", f"Waiting: {draw.choice([0, 5])}"))
    assert evidence(report("".join(lines))) is None


def test_single_steps_show_fewer_tokens_and_longer_steps_through_noise(tmp_path):
    draw = np.random.default_rng(0)

    def steps(share=0.7, verify_ms=9):
        return [
            Step(
                accepted=int(draw.binomial(3, share)), verify_ms=verify_ms * draw.lognormal(0, 0.3)
            )
            for _ in range(200)
        ]

    assert evidence(of_steps(tmp_path / "even", steps(), steps())) is None
    assert "replica 1 gets 1." in evidence(of_steps(tmp_path / "poor", steps(), steps(share=0.1)))
    assert "replica 0 takes" in evidence(of_steps(tmp_path / "slow", steps(verify_ms=20), steps()))
