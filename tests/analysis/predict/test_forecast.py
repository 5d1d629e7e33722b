"""Intervals, the step's cost, and what follows from it, against servers whose laws are known."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.analysis.resampling import Blocks
from specprof.recording import reader
from specprof.records import StepKind
from tests.support.recordings import PLAIN, Step, accepting, write_recording

OFF = {"method": None, "draft_depth": None}


def costing(batch, drafted, accepted=0, jump_ms=2.0, token_ms=0.5, context=100, context_ms=0.0):
    verify_ms = 10 + jump_ms * bool(drafted) + batch * ((drafted + 1) * token_ms)
    verify_ms += batch * context * context_ms
    times = {"draft_ms": 0.5 * bool(drafted), "transfer_ms": 0, "sample_ms": 0.1, "host_ms": 0.1}
    shape = {"batch": batch, "drafted": drafted, "accepted": accepted, "context_tokens": context}
    return Step(verify_ms=verify_ms, **times, **shape)


def rate(steps):
    return sum(s.batch * (s.accepted + 1) for s in steps) / sum(s.step_ns for s in steps) * 1e9


def at_length(report, k):
    return next(row for row in report["by_draft_length"] if row["k"] == k)


@pytest.mark.parametrize("blocks", [6, 32])
def test_a_95_percent_interval_holds_the_truth_about_that_often(blocks):
    generator, steps = np.random.default_rng(0), np.arange(blocks * 10)
    cut, held = Blocks(steps, blocks), 0
    for _ in range(500):
        values = np.repeat(generator.normal(10, 1, blocks), 10)  # neighbours are alike
        low, high = cut.interval(cut.mean(steps, values))
        held += low <= 10 <= high
    assert 0.92 <= held / 500 <= 0.98


def test_requests_that_differ_widen_the_intervals(report_of):
    prefill = replace(PLAIN, kind=StepKind.PREFILL)
    requests = [[prefill, *[Step(accepted=a, transfer_ms=5)] * 20] for a in (0, 0, 2, 0, 1, 2) * 2]
    alike = [[prefill, *[Step(accepted=a, transfer_ms=5) for a in (0, 0, 2, 1, 1)] * 4]] * 12
    differing, even = (report_of(list(itertools.chain(*s)), 100.0) for s in (requests, alike))
    for key in ("tokens_per_s", "speedup"):
        low, high = differing["intervals"][key]
        assert low < 0.9 * differing[key] < 1.1 * differing[key] < high
        assert even["intervals"][key] == pytest.approx([even[key]] * 2)
    low, high = differing["what_if"]["proposer"]["interval"]
    assert low < differing["what_if"]["proposer"]["gain"] < high
    assert f"[{low:.2f}, {high:.2f}]" in differing["text"]
    assert differing["ranking"][:2] == ["interconnect", "proposer"]


def test_a_noisy_baseline_widens_the_speed_up(report_of, recorded):
    slow = replace(PLAIN, verify_ms=14)
    plain = recorded([PLAIN] * 30 + [slow] * 30, **OFF)
    report = report_of([Step()] * 60, plain)
    low, high = report["intervals"]["speedup"]
    assert low < 0.9 * report["speedup"] < 1.1 * report["speedup"] < high


def test_one_load_gives_a_range_that_holds_the_truth_and_names_the_run(report_of, recorded):
    plain = recorded([costing(1, 0)] * 30, **OFF)
    report = report_of([costing(1, 6, 1, token_ms=2)] * 60, plain, ranks=2, draft_depth=6)
    low, high = at_length(report, 1)["tokens_per_s_range"]
    assert low == pytest.approx(report["tokens_per_s"])
    assert low < rate([costing(1, 1, 1, token_ms=2)]) < high
    assert "two or more concurrencies" in report["step_cost"]["to_narrow"]
    price = report["what_if"]["draft-length"]
    assert (price["gain"], price["is_lower_bound"]) == (pytest.approx(1), True)
    assert price["interval"][1] == pytest.approx(high / low)
    assert "at least 1.00x" not in report["text"]


def test_several_batches_and_a_baseline_fix_every_term(report_of, recorded):
    def served(drafted, accepted):
        loads = itertools.product((1, 4, 16), (300, 3000))
        return [costing(b, drafted, accepted, context=c, context_ms=1e-4) for b, c in loads] * 20

    report = report_of(served(6, 1), recorded(served(0, 0), **OFF), draft_depth=6)
    terms = report["step_cost"]["terms_ms"]
    for term, truth in {"speculating": 2, "token": 0.5, "context_token": 1e-4}.items():
        assert terms[term][0] <= truth <= terms[term][1]
    assert terms["token"] == pytest.approx([0.5, 0.5], rel=0.15)
    assert report["step_cost"]["to_narrow"] is None
    assert at_length(report, 1)["tokens_per_s"] == pytest.approx(rate(served(1, 1)), rel=0.03)
    assert [row["is_estimate"] for row in report["by_draft_length"]] == [True] * 5 + [False]
    assert at_length(report, 6)["tokens_per_s"] == pytest.approx(report["tokens_per_s"])
    assert report["what_if"]["draft-length"]["assumption"] == "a draft length of 1"


def test_drafts_of_several_lengths_fix_the_slope_without_a_baseline(report_of):
    def served(longest):
        return [costing(1, min(n, longest), 1, token_ms=3) for n in (1, 2, 4, 8)] * 20

    report = report_of(served(8), draft_depth=8)
    assert at_length(report, 2)["tokens_per_s"] == pytest.approx(rate(served(2)), rel=0.03)


def test_a_cliff_in_the_cost_is_found_from_the_batches_below_it(report_of):
    def served(drafted):
        steps = [
            costing(b, n, min(n, 1), jump_ms=0, token_ms=0)
            for b, n in ((1, 0), (2, 0), (3, 0), (5, 0), (1, drafted))
        ]
        return [replace(s, verify_ms=10 + 15 * (s.batch * (s.drafted + 1) > 3)) for s in steps] * 20

    report = report_of(served(6), draft_depth=6)
    assert at_length(report, 2)["tokens_per_s"] == pytest.approx(rate(served(2)), rel=0.03)
    assert report["step_cost"]["terms_ms"]["cliff"] == pytest.approx([15, 15], rel=0.15)


@pytest.mark.parametrize(
    ("method", "gains"),
    [("eagle3", [20 / 12.5] * 2), ("ngram", [1, 1]), ("something-new", [1, 20 / 12.5])],
)
def test_drafting_shrinks_with_the_length_where_it_is_a_pass_a_position(
    report_of, recorded, method, gains
):
    step = Step(draft_ms=10, verify_ms=9.5, drafted=4, accepted=1)
    plain = recorded([replace(PLAIN, verify_ms=9.5)] * 30, **OFF)
    report = report_of([step] * 30, plain, method=method, draft_depth=4)
    ends = at_length(report, 1)["tokens_per_s_range"]
    assert [end / report["tokens_per_s"] for end in ends] == pytest.approx(gains, rel=0.05)


def drafted_over(hits, k):
    """The steps of a drafter that is right wherever `hits` says."""
    at, steps = 0, []
    while at < len(hits) - k:
        accepted = len(list(itertools.takewhile(bool, hits[at : at + k])))
        steps.append(Step(drafted=k, accepted=accepted))
        at += accepted + 1
    return steps


@pytest.mark.lengthy
@pytest.mark.parametrize(("after_hit", "after_miss"), [(0.7, 0.7), (0.95, 0.1), (0.85, 0.4)])
def test_tokens_per_step_at_a_shorter_length_follow_the_text(report_of, after_hit, after_miss):
    generator, hits = random.Random(1), [True]
    for _ in range(4000):
        hits.append(generator.random() < (after_hit if hits[-1] else after_miss))
    report = report_of(drafted_over(hits, 6), ranks=1, draft_depth=6)
    for k in (1, 2, 4):
        truth = np.mean([step.accepted + 1 for step in drafted_over(hits, k)])
        assert at_length(report, k)["tokens_per_step"] == pytest.approx(truth, rel=0.03)


def test_a_head_that_is_right_to_a_depth_starts_afresh_in_each_step(report_of):
    report = report_of([Step(drafted=4, accepted=3)] * 30, draft_depth=4, method="eagle3")
    assert [row["tokens_per_step"] for row in report["by_draft_length"]] == pytest.approx(
        [2, 3, 4, 4]
    )


def test_a_long_draft_is_priced_at_a_few_lengths(report_of):
    report = report_of(accepting(Step(drafted=64), 0, 64, 3), draft_depth=64)
    lengths = [row["k"] for row in report["by_draft_length"]]
    assert (lengths[:8], lengths[-1], len(lengths)) == (list(range(1, 9)), 64, 15)


def test_speculation_stops_paying_between_the_loads_that_were_seen(report_of, recorded):
    def served(drafted, accepted, batches=(1, 4, 16)):
        return [costing(batch, drafted, accepted) for batch in batches] * 30

    truth = next(b for b in range(1, 99) if rate(served(3, 1, [b])) < rate(served(0, 0, [b])))
    found = report_of(served(3, 1), recorded(served(0, 0), **OFF))["break_even_concurrency"]
    assert (found["low"], found["high"]) == (5, 16)
    assert found["low"] <= truth <= found["high"]

    found = report_of(served(3, 1, [1]), 1000 / 10.7)["break_even_concurrency"]
    assert (found["low"], found["high"], found["searched_up_to"]) == (None, None, 1)
    assert "record at a concurrency of 2" in found["to_narrow"]
    assert report_of(served(3, 1))["break_even_concurrency"] is None  # without a baseline


def test_a_lookup_is_priced_on_a_plain_recording_as_a_range(recorded):
    cost = fit_step_cost(recorded([costing(1, 0)] * 30, **OFF))
    assert cost.lookup_step_ms(3, 1) == pytest.approx((10.7, 4 * 10.7))
    drafting = fit_step_cost(recorded([Step()] * 30, method="eagle3"))
    assert drafting.lookup_step_ms(0, 0) == pytest.approx((9.5 / 4, 9.5))
    assert cost.open_question


def test_a_long_recording_is_broken_down_from_its_end_and_says_so(path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_LATEST_REQUESTS", 80)
    steps = [Step(batch=2, accepted=0)] * 100 + [Step(batch=2, accepted=3)] * 40
    breakdown = analyse(specprof.load(write_recording(path, steps))).breakdown
    assert (breakdown.is_whole, breakdown.first_step) == (False, 100)
    assert [(b.request_steps, b.tokens_per_step.value) for b in breakdown.by_batch] == [(80, 4)]
