"""Real recordings and logs that once got a wrong verdict, with their right ones."""

from functools import cache

import pytest

from tests.support import cli
from tests.support.paths import CASES
from tests.support.reports import evidence
from tests.support.shared_data import PASTED, needs_shared_data

pytestmark = pytest.mark.lengthy


@cache
def case(line):
    """The JSON for the arguments, and the first screen as `text`."""
    words = [next(CASES.glob(f"*/{word}"), word) for word in line.split()]
    return cli.report(*words) | {"text": " ".join(cli.run("report", *words).stdout.split())}


def causes(report):
    return list(evidence(report))


def test_a_drafter_that_never_drafts_is_the_limit():
    report = case("never_drafts.specprof")
    assert (report["verdict"]["limit"], causes(report)[0]) == ("proposer", "not-speculating")
    assert report["speedup"] is report["verdict"]["pays"] is None
    assert report["text"].startswith("Helping: No.")


def test_a_cache_that_warms_up_is_judged_by_its_warm_part():
    report = case("cache_warms_up.specprof")
    assert (report["verdict"]["limit"], causes(report)[0]) == ("proposer", "cold-cache")
    assert report["warm_up"]["by_period"] == pytest.approx([1, 1, 1, 3.2], abs=0.05)
    assert "a step gave 1.0 tokens at first, and 3.2 in the last quarter" in report["text"]
    assert report["speedup"] * report["break_even"] == pytest.approx(3.7, abs=0.1)
    assert report["tokens_per_step"] == pytest.approx(1.53, abs=0.01)
    assert not {"low-coverage", "proposer", "turn-it-off"} & set(causes(report))


def test_one_run_gets_one_answer_from_three_sources():
    names = ("same_traffic_by_pid.specprof", "same_traffic_by_url.specprof", "same_traffic.log")
    by_pid, *others = reports = list(map(case, names))
    for report in reports:
        assert (report["verdict"]["pays"], report["verdict"]["limit"]) == (None, "unknown")
        assert report["tokens_per_step"] == pytest.approx(1.41, abs=0.01)
        assert "turn-it-off" not in causes(report)
    for report in others:
        assert report["what_if"]["proposer"]["is_upper_bound"]
        assert report["what_if"]["proposer"]["gain"] >= by_pid["what_if"]["proposer"]["gain"]


def test_a_wide_interval_decides_nothing_and_says_how_long_to_record():
    report = case("starved_ngram.specprof --baseline starved_plain.specprof")
    assert report["intervals"]["speedup"] == pytest.approx([0.30, 1.34], abs=0.01)
    assert (report["verdict"]["pays"], report["verdict"]["limit"]) == (None, "unknown")
    assert causes(report) == ["too-little-data"]
    assert "To tell, record about 20 times as long (17 min)." in report["text"]
    assert "CPU core was not measured" in case("starved_ngram.specprof")["verdict"]["summary"]


def test_short_outputs_are_no_cold_cache_and_the_loads_are_shown():
    report = case("three_loads_k4.specprof")
    assert "short-outputs" in causes(report)
    assert "cold" not in report["text"]
    for phrase in ("The outputs were short", "By load", "prefill 21% of time"):
        assert phrase in report["text"]
    assert {1, 4, 12} <= {round(load["batch"]) for load in report["by_load"]}


def test_a_speculative_step_that_is_cheaper_than_a_plain_one_shows_a_drift():
    report = case("three_loads_k1.specprof --baseline three_loads_plain.specprof")
    assert (report["break_even"], report["verdict"]["pays"]) == (
        pytest.approx(0.87, abs=0.01),
        None,
    )
    assert "drifted-baseline" in causes(report)
    assert report["text"].startswith("Helping: Cannot tell, because the runs drifted")
    assert not any(load["pays"] for load in report["by_load"])


def test_a_server_that_loses_under_load():
    report = case("vllm_loses_at_load_spec.log --baseline vllm_loses_at_load_plain.log")
    rows = [(r["batch"], r["speedup"], r["tokens_per_s"], r["token_ms"]) for r in report["by_load"]]
    assert rows == [pytest.approx((1, 2, 100, 10)), pytest.approx((8, 0.625, 200, 40))]
    assert causes(report) == [report["verdict"]["limit"]] == ["loses-at-load"]
    assert report["text"].startswith("Helping: At some loads.")
    found = report["break_even_concurrency"]
    assert (found["low"], found["high"], found["searched_up_to"]) == (2, 8, 8)


@needs_shared_data
def test_so_does_one_on_eight_gpus():
    log = str(PASTED / "vllm_rtx6kpro_glm51_mtp{}.log")
    report = cli.report(log.format(1), "--baseline", log.format(0))
    paying = {round(load["batch"]): load["pays"] for load in report["by_load"]}
    assert [paying[batch] for batch in (1, 8, 16)] == [True, False, False]
    assert "loses-at-load" in causes(report)


@pytest.mark.parametrize("baseline", ["--baseline sglang_slots_plain.log", "--baseline-tps 1000"])
def test_lost_capacity_is_not_the_cost_of_a_step(baseline):
    report = case(f"sglang_slots_spec.log {baseline}")
    assert (report["verdict"]["limit"], causes(report)[0]) == ("capacity", "capacity")
    assert (report["speedup"], report["verdict"]["pays"]) == (pytest.approx(0.5), False)
    assert report["break_even"] is report["baseline"]["step_ms"] is None
    assert "plain steps" not in str(report["verdict"])
    assert "2 running and 22 queued" in report["text"]
    for phrase in ("against 16 running", "20 ms against 16"):
        assert (phrase in report["text"]) == baseline.endswith(".log")


def test_a_new_recording_of_a_starved_server_names_the_wait_for_a_core():
    report = case("starved_now.specprof")
    assert (report["verdict"]["limit"], causes(report)[0]) == ("host", "cpu-contention")
    assert report["what_if"]["host"]["gain"] == pytest.approx(
        1 / (1 - report["cpu"]["waited_share"])
    )
    assert not {"interconnect", "rank-skew", "host"} & set(causes(report))
    assert "Limit: Waiting for a CPU core: rank" in report["text"]


def test_lost_capacity_is_named_though_the_plain_server_never_ran_a_small_batch():
    report = case("one_slot_ngram.specprof --baseline four_slots_plain.specprof")
    assert (report["verdict"]["limit"], report["break_even"]) == ("capacity", None)
    assert (report["capacity"]["running"], report["capacity"]["plain_running"]) == (1, 4)
    assert "`--max-num-seqs` from 1 to 4" in report["verdict"]["answer"]["action"]


def test_a_warm_request_before_the_last_quarter_does_not_hide_the_warm_up():
    report = case("cache_warms_up_early.specprof")
    assert (report["verdict"]["limit"], causes(report)[0]) == ("proposer", "cold-cache")
