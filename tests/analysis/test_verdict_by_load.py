"""The verdict speaks of the loads that were compared, and of no other."""

import re
from dataclasses import replace

import pytest

from tests.support import cli
from tests.support.paths import CASES
from tests.support.recordings import PLAIN, Step, of_three_requests
from tests.support.reports import evidence

OFF = {"method": None, "draft_depth": None}


def plain_at(*batches):
    return [replace(PLAIN, batch=batch, verify_ms=9.5) for batch in batches for _ in range(30)]


def at(batch, step_ms, count=30, accepted=2):
    """A plain step takes 10 ms."""
    return of_three_requests([Step(batch=batch, verify_ms=step_ms - 1, accepted=accepted)] * count)


def test_a_slow_load_without_a_baseline_is_not_hidden_behind_many_quick_steps(report_of, recorded):
    report = report_of(at(1, 15, 300) + at(32, 300), recorded(plain_at(1), **OFF))
    assert report["speedup"] is report["verdict"]["pays"] is None
    assert [load["speedup"] for load in report["by_load"]] == [pytest.approx(2), None]
    assert report["verdict"]["answer"]["helping"].startswith("Cannot tell")
    assert "2.00x the speed of plain decoding at a batch of 1." in report["verdict"]["summary"]


def test_a_large_loss_at_one_load_is_named_though_no_other_gains(report_of, recorded):
    noisy = [replace(step, accepted=1 + n // 150 % 3) for n, step in enumerate(at(1, 30, 900))]
    report = report_of(noisy + at(32, 45), recorded(plain_at(1, 32), **OFF))
    assert "loses-at-load" in evidence(report)
    assert report["verdict"]["answer"]["helping"].startswith("Not at every load.")


def test_a_mix_of_loads_is_no_noise(report_of, recorded):
    report = report_of(at(1, 12, 60) + at(32, 60, 60), recorded(plain_at(1, 32), **OFF))
    assert report["intervals"]["speedup"] == pytest.approx([3 / 3.6] * 2)
    assert not {"too-little-data", "turn-it-off"} & set(evidence(report))


@pytest.mark.parametrize(("plain_tps", "pays"), [(90.0, True), (20.0, None)])
def test_a_baseline_that_is_far_off_shows_no_gain(report_of, plain_tps, pays):
    report = report_of(at(1, 10), plain_tps)
    assert report["verdict"]["pays"] is pays
    assert "drifted-baseline" in evidence(report)
    assert "does not gain" not in report["verdict"]["summary"]


def test_without_a_baseline_it_is_not_left_as_it_is_and_a_queue_is_told(report_of):
    report = report_of([replace(step, waiting=22) for step in at(2, 40)])
    answer = report["verdict"]["answer"]
    assert "verifying was not judged" in answer["limit"]
    assert ("Requests queued" in answer["limit"], report["queued"]) == (True, 22)
    assert "--baseline" in answer["action"]


@pytest.mark.parametrize(
    ("method", "batch", "has_stopped"),
    [("eagle3", 1, True), ("eagle3", 8, False), ("ngram", 1, False)],
)
def test_a_drafter_that_stops_working(report_of, method, batch, has_stopped):
    report = report_of(at(1, 10, 60) + at(batch, 10, 60, accepted=0), method=method)
    assert (next(iter(evidence(report)), None) == "stopped-speculating") == has_stopped


def test_a_loss_with_positions_that_never_land_gets_a_shorter_draft_first():
    log = CASES / "inputs/vllm_draft_too_long.log"
    action = cli.report(log, "--baseline-tps", 330)["verdict"]["answer"]["action"]
    assert action == "Lower the draft length from 5 to 1. If it still loses, turn speculation off."


def test_a_draft_that_is_nearly_always_accepted_is_lengthened():
    report = cli.report(CASES / "inputs/vllm_draft_too_short.log", "--baseline-tps", 45)
    assert re.match(
        r"Raise the draft length from 1 to [4-8]\.", report["verdict"]["answer"]["action"]
    )
    assert report["what_if"]["draft-length"]["gain"] > 1.15
