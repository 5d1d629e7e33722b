"""From known steps to the report's figures and verdict."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.predict.what_if import CAUSES, SPECULATION_CAUSES
from specprof.analysis.references import References
from specprof.records import ABSENT, ALL_PARTS, Part, StepKind
from tests.support.recordings import (
    PLAIN,
    Step,
    accepting,
    of_three_requests,
    with_late_results,
    write_recording,
)


def test_a_slow_link_under_a_fair_drafter(report_of):
    step = Step(1.5, 9.5, transfer_ms=15, wait_ms=2, sample_ms=0.5, host_ms=1.5, calls=100)
    report = report_of(accepting(step, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3), baseline=82.0)

    assert report["counts"] == {"request_steps": 100, "drafts": 100, "drafted": 300, "accepted": 80}
    assert report["accepted_by_position"] == [0.5, 0.2, 0.1]
    assert report["budget_ms"] == pytest.approx(
        {"draft": 1.5, "verify": 9.5, "transfer": 15, "rank_wait": 2, "sample": 0.5, "host": 1.5}
    )
    assert report["phase_ms"] == pytest.approx({"draft": 1.5, "verify": 26.5, "all_reduce": 17})
    totals = {"calls": 10_000, "total_ms": 1700, "transfer_ms": 1500}
    assert report["collectives"] == {"all_reduce": totals | {"transfer_is_upper_bound": False}}
    figures = [report[key] for key in ("tokens_per_s", "speedup", "break_even")]
    assert figures == pytest.approx([60, 60 / 82, 2.46])
    assert report["what_if"]["proposer"]["gain"] == pytest.approx(2.533 / 1.8)
    # 100 calls of 10 µs + 10 kB / (100 GB/s) leave 1.01 of the 15 ms.
    assert report["what_if"]["interconnect"]["gain"] == pytest.approx(30 / 16.01)
    assert report["verdict"]["limit"] == "interconnect"
    assert report["verdict"]["answer"] == {
        "helping": "No. It gives 0.73x the speed of plain decoding (likely 0.66 to 0.80), at a "
        "batch of 1.",
        "limit": "The interconnect: moving data between ranks takes 50% of a step. Estimated gain: "
        "1.87x with a link of 10 µs and 100 GB/s.",
        "action": report["verdict"]["findings"][0]["action"] + " Until then, turn speculation off.",
    }


@pytest.mark.parametrize(
    ("step", "limit", "gain"),
    [
        (Step(), "healthy", None),
        (Step(accepted=0), "proposer", 2.533),
        (Step(transfer_ms=10.1), "interconnect", 20 / 10.001),
        (Step(wait_ms=5), "rank-skew", 15 / 5),
        (Step(draft_ms=10.5), "draft-cost", 20 / (9.5 + 0.15 * 9.1)),
        (Step(host_ms=10.2), "host", 20 / (9.6 / 0.9)),
    ],
)
def test_each_cause_is_named_and_priced(report_of, step, limit, gain):
    report = report_of(of_three_requests([step] * 30))
    assert report["verdict"]["limit"] == limit
    assert list(report["what_if"]) == list(CAUSES)
    named = [f["cause"] for f in report["verdict"]["findings"] if f["cause"] in CAUSES]
    assert named == ([limit] if gain else [])
    if gain:
        assert report["what_if"][limit]["gain"] == pytest.approx(gain)


def test_causes_near_the_leader_are_named_together(report_of):
    limit = report_of([Step(transfer_ms=8, wait_ms=3.5)] * 30)["verdict"]["answer"]["limit"]
    assert limit.startswith("The interconnect: ")
    assert limit.endswith(" Close behind: waiting between ranks.")


def test_references_can_be_changed(report_of):
    report = report_of([Step()] * 30, references=References(acceptance=0.95))
    assert report["verdict"]["limit"] == "proposer"


def test_steps_without_a_draft_lower_tokens_per_step_but_not_accept_length(report_of):
    missed = replace(PLAIN, draft_ms=0.5, verify_ms=4.5)
    report = report_of([Step(accepted=3), *[missed] * 9] * 5)
    assert (report["accept_length"], report["tokens_per_step"], report["coverage"]) == (4, 1.3, 0.1)
    # With a good drafter every step would cost what a drafted one does: 10 ms, not 5.95.
    assert report["what_if"]["proposer"]["gain"] == pytest.approx(2.533 / 1.3 * 5.95 / 10)
    assert report["baseline"] == {"step_ms": pytest.approx(5), "origin": "draft-free steps"}
    assert "an estimated 1.09x" in report["verdict"]["summary"]


@pytest.mark.parametrize(("real_drafted", "coverage"), [(0, 0.5), (ABSENT, None)])
def test_padding_is_drafted_but_is_not_coverage(report_of, real_drafted, coverage):
    report = report_of([Step(), Step(accepted=0, real_drafted=real_drafted)] * 15)
    assert (report["counts"]["drafts"], report["coverage"]) == (30, coverage)


def test_prefill_is_out_of_the_timing_and_is_said_first_when_it_dominates(report_of):
    prefill = replace(PLAIN, kind=StepKind.PREFILL, verify_ms=899.5)
    report = report_of([prefill, *[Step()] * 30])
    assert (report["steps"], report["step_ms"]) == (31, pytest.approx(10))
    assert report["verdict"]["answer"]["limit"].startswith("Prefill takes 75% of the time")


def test_with_late_results_a_prefills_launch_is_not_charged_to_the_decode_before_it(report_of):
    mixed = Step(kind=StepKind.MIXED, verify_ms=189)
    report = report_of(with_late_results([*[Step()] * 19, mixed] * 5 + [Step()]))
    assert (report["step_ms"], report["tokens_per_s"]) == pytest.approx((10, 300))
    assert report["prefill_share"] == pytest.approx(0.5, abs=0.01)


def test_with_late_results_the_prefill_share_is_marked_as_an_estimate(report_of):
    mixed = Step(kind=StepKind.MIXED, verify_ms=999)
    report = report_of(with_late_results([*[Step()] * 19, mixed] * 5 + [Step()]))
    assert report["prefill_share_is_estimate"]
    assert report["verdict"]["answer"]["limit"].startswith(
        "Prefill takes an estimated 84% of the time"
    )


def test_a_pause_is_reported_and_does_not_decide_the_verdict(report_of):
    report = report_of(of_three_requests([*[Step()] * 50, Step(host_ms=30_000)]))
    assert (report["step_ms"], report["verdict"]["limit"]) == (pytest.approx(10), "healthy")
    assert "1 step, 30.0 s in all" in report["notices"][0]


def test_the_cost_of_a_draft_is_not_confused_with_that_of_a_large_batch(report_of):
    large = Step(batch=32, verify_ms=40, accepted=0)
    report = report_of([*[PLAIN] * 90, *[large] * 10])
    assert report["what_if"]["proposer"]["gain"] == pytest.approx(2.533)


def test_a_baseline_from_a_speculating_or_different_server_says_so(report_of, tmp_path):
    other = write_recording(tmp_path / "other", [PLAIN] * 30, settings={"enforce_eager": True})
    report = report_of([Step()] * 30, specprof.load(other))
    assert report["text"].startswith("Helping: Yes. It gives an estimated")
    assert "enforce_eager True there, unset here" in report["notices"][0]


def test_tokens_per_second_is_over_all_requests(report_of):
    report = report_of([Step(batch=4)] * 30, baseline=400.0)
    assert (report["tokens_per_s"], report["tokens_per_s_per_request"]) == pytest.approx(
        (1200, 300)
    )
    assert (report["speedup"], report["break_even"]) == pytest.approx((3, 1))


@pytest.mark.parametrize("count", [0, 19])
def test_too_few_steps_give_no_verdict_and_no_invented_figure(report_of, count):
    report = report_of([Step(transfer_ms=50)] * count)
    assert report["verdict"]["limit"] == "unknown"
    assert (report["tokens_per_s"] is None) == (report["budget_ms"]["host"] is None) == (count == 0)


@pytest.mark.parametrize(
    ("accepted", "baseline", "limit"),
    [(1, None, "unknown"), (0, None, "proposer"), (0, 300.0, "unknown")],
    ids=["small gain", "gain over 2", "gain under the break-even"],
)
def test_without_phase_times_only_a_decisive_gain_gives_a_verdict(
    report_of, accepted, baseline, limit
):
    steps = accepting(Step(measured=0), 1, *[accepted] * 5)
    report = report_of(steps, baseline, absent={"verify": "it is on a GPU"})
    assert report["verdict"]["limit"] == limit
    assert report["step_ms"] == pytest.approx(10)
    assert {*report["budget_ms"].values(), report["what_if"]["interconnect"]} == {None}
    assert "0.00 ms" not in report["text"].replace("10.00 ms", "")
    assert "verify: it is on a GPU" in report["text"]


@pytest.mark.parametrize(
    "step",
    [Step(transfer_ms=5, measured=ALL_PARTS - Part.COLLECTIVES), Step(transfer_ms=5, calls=0)],
    ids=["declared absent", "hooked but never seen"],
)
def test_unseen_collectives_are_absent_and_stay_inside_verify(report_of, step):
    report = report_of([step] * 30)
    assert report["budget_ms"]["verify"] == pytest.approx(14)
    assert report["budget_ms"]["transfer"] is report["collectives"] is None
    assert report["verdict"]["limit"] == "unknown"
    assert "Draft and verify contain their collectives" in report["text"]


def test_a_drafter_whose_hook_never_fires_is_absent_not_free(report_of):
    budget = report_of([Step(draft_ms=0)] * 30)["budget_ms"]
    assert budget["draft"] is budget["host"] is None


def test_transfer_with_ranks_missing_is_an_upper_bound_and_sets_no_limit(report_of):
    report = report_of([Step(transfer_ms=20)] * 30, ranks=4, seen_ranks=2)
    assert report["what_if"]["interconnect"]["is_upper_bound"]
    assert report["verdict"]["limit"] == "unknown"
    assert "≤ 20.00 ms" in report["text"]


def test_with_speculation_off_its_four_causes_are_null(report_of):
    report = report_of([PLAIN] * 30, method=None, draft_depth=None)
    assert [cause for cause in CAUSES if report["what_if"][cause] is None] == list(
        SPECULATION_CAUSES
    )
    assert (report["tokens_per_step"], report["accept_length"], report["speedup"]) == (
        1,
        None,
        None,
    )
    assert report["text"].startswith("Helping: Speculation is off")


def test_a_baseline_recording_prices_verifying(report_of, tmp_path):
    plain = specprof.load(write_recording(tmp_path / "plain", [PLAIN] * 30, method=None))
    report = report_of([Step(verify_ms=39)] * 30, plain)
    assert report["baseline"] == {"step_ms": pytest.approx(9.5), "origin": "recording"}
    assert report["verdict"]["limit"] == "verify-cost"
    assert report["what_if"]["verify-cost"]["gain"] == pytest.approx(40 / (1 + 1.25 * 9.4))


@pytest.mark.parametrize(
    ("step", "facts", "reason"),
    [
        (replace(PLAIN, batch=8), {"method": None}, "batch sizes"),
        (replace(PLAIN, context_tokens=8000), {"method": None}, "context lengths"),
        (Step(), {}, "it has speculation on"),
        (PLAIN, {"model": "another"}, "its model is another"),
    ],
)
def test_a_baseline_that_does_not_fit_leaves_the_rest(report_of, tmp_path, step, facts, reason):
    plain = specprof.load(write_recording(tmp_path / "plain", [step] * 30, **facts))
    report = report_of([Step(transfer_ms=10.1)] * 30, plain)
    assert (report["speedup"], report["verdict"]["limit"]) == (None, "interconnect")
    assert reason in report["not_measured"]["speedup"]
    assert reason in report["verdict"]["answer"]["helping"]


def test_catch_up_is_drafting_and_is_also_shown_apart(report_of):
    report = report_of([Step(draft_ms=5, catch_up_ms=3)] * 30)
    assert report["budget_ms"]["draft"] == pytest.approx(5)
    assert [report["catch_up_ms"], report["draft_without_catch_up_ms"]] == pytest.approx([3, 2])
    assert "draft 5.00 ms 34% ########## proposing 2.00 ms catch-up 3.00 ms" in " ".join(
        report["text"].split()
    )
    without = report_of([Step()] * 30)
    assert [without[key] for key in ("catch_up_ms", "drafters")] == [None, None]


def test_chained_drafters_are_totalled_apart(report_of):
    first = Step(drafters=((0, 1, 1000, 1, 3, 2),))
    second = Step(accepted=0, drafters=((0, 1, 1000, 0, 0, 0), (1, 1, 500_000, 1, 3, 0)))
    report = report_of([first, second] * 10, drafters=["mod", "cache"])
    assert {name: list(total.values()) for name, total in report["drafters"].items()} == {
        "mod": [20, 10, 30, 20, 3, 0.02, 0.5, 0.001],
        "cache": [10, 10, 30, 0, 1, 5, 1, 0.5],
    }
    assert "20 of 30 accepted, in 10 drafts; 20 calls took 0.020 ms" in report["text"]


def test_without_context_a_baseline_matches_batch_size_and_says_so(report_of, tmp_path):
    def plain(name, step):
        return specprof.load(write_recording(tmp_path / name, [step] * 30, method=None))

    unknown = replace(PLAIN, context_tokens=ABSENT)
    steps = [Step(context_tokens=ABSENT)] * 30
    report = report_of(steps, plain("like", unknown))
    assert report["baseline"]["step_ms"] == pytest.approx(9.5)
    assert "batch size alone" in report["text"]
    for name, step in {"batch": replace(unknown, batch=4), "context": PLAIN}.items():
        assert "does not fit" in report_of(steps, plain(name, step))["not_measured"]["speedup"]
