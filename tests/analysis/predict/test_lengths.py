"""The forecast of other draft lengths, against servers whose laws are known."""

import itertools
import random
from dataclasses import replace
from statistics import harmonic_mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.forecast.lookups import lookup_errors
from specprof.analysis.predict.lengths.forecast import forecast
from specprof.analysis.predict.lengths.lookup_cost import lookup_cost
from specprof.analysis.predict.lengths.run import Run, Server
from specprof.analysis.predict.lengths.tokens import tokens_at
from tests.support import logs
from tests.support.recordings import PLAIN, Step, accepting

OFF = {"method": None, "draft_depth": None}


def law(k, rate=0.75, fixed_ms=0.4, position_ms=2.0):
    return Run(k, 20 + fixed_ms * bool(k) + position_ms * k, tokens_at(rate, k))


def speedup(k, **how):
    return law(k, **how).tokens_per_step * 20 / law(k, **how).step_ms


def at_length(report, k):
    return next(row for row in report["by_draft_length"] if row["k"] == k)


@pytest.mark.parametrize(("ran", "within"), [(1, 0.08), (4, 0.02), (8, 0.02)])
def test_one_run_gives_shorter_and_longer_drafts(ran, within):
    found = forecast([law(0), law(ran)], Server())
    for k in range(1, 9):
        gain = found.gain(k, over=0)
        assert gain.value == pytest.approx(speedup(k), rel=within)
        assert gain.interval[0] <= round(speedup(k), 3) <= gain.interval[1]
    assert speedup(found.best(found.lengths)) > 0.98 * max(map(speedup, range(9)))


def test_a_range_widens_with_the_distance_from_what_ran():
    found = forecast([law(0), law(3)], Server())
    widths = [np.ptp(np.log(found.gain(k, over=0).interval)) for k in range(1, 9)]
    assert widths[2] == 0
    assert widths[0] > widths[1] > widths[2]
    assert widths[2:] == sorted(widths[2:])


def test_a_second_run_shows_that_a_cost_is_mostly_fixed():
    how = {"fixed_ms": 9, "position_ms": 1}
    one, two = (forecast([law(k, **how) for k in ks], Server()) for ks in ((0, 1), (0, 1, 3)))
    assert one.gain(6, over=0).value < 0.7 * speedup(6, **how)
    assert two.gain(6, over=0).value == pytest.approx(speedup(6, **how), rel=0.06)


def test_off_is_best_where_every_length_loses():
    found = forecast([law(0), law(3, rate=0.2, position_ms=8)], Server())
    assert found.best(found.lengths) == 0


def test_a_length_that_ran_is_preferred_to_a_prediction_that_is_hardly_faster():
    assert 1 < speedup(5) / speedup(4) < 1.02
    found = forecast([law(0), law(4)], Server())
    assert found.best(found.lengths) == 4


def test_the_next_run_is_near_the_best_and_is_worth_less_once_that_is_known():
    first = forecast([law(0), law(1)], Server())
    k, worth = first.most_telling(first.lengths, first.ran)
    assert 4 <= k <= 8
    later = forecast([law(0), law(1), law(k)], Server())
    assert later.most_telling(later.lengths, later.ran)[1] < worth / 2
    assert later.most_telling(later.lengths, later.lengths) is None


@pytest.mark.lengthy
def test_a_lookup_beats_one_rate_on_an_exact_replay_of_real_text():
    ours, one_rate, is_held = np.array(list(lookup_errors())).T
    assert np.median(ours) < np.median(one_rate) / 2
    assert is_held.mean() >= 0.85


@pytest.mark.lengthy
@given(
    st.dictionaries(
        st.sampled_from([1, 2, 3, 8, 48]),
        st.tuples(st.floats(0.01, 1e4), st.floats(0, 1), st.floats(0, 1), st.floats(0, 0.5)),
        min_size=1,
    ),
    st.sampled_from([[], [Run(0, 10.0)]]),
    st.booleans(),
)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_any_runs_give_finite_figures_that_agree_with_them(by_length, plain, looks_up):
    runs = [
        Run(k, ms, 1 + k * hits, noise, noise, by_position=(hits,) * k, drafting_ms=ms * drafting)
        for k, (ms, hits, drafting, noise) in by_length.items()
    ]
    found = forecast(plain + runs, Server(only_looks_up=looks_up))
    assert np.isfinite(found.speeds).all()
    assert (found.speeds > 0).all()
    for run in runs:
        step_ms = np.median(found.step_ms[:, found.lengths.index(run.k)])
        assert step_ms == pytest.approx(run.step_ms)


def test_a_log_is_forecast_too():
    log = logs.vllm_run(step_ms=law(3).step_ms, shares=[0.75**n for n in (1, 2, 3)])
    report = logs.report(log, "--baseline-tps", 50)
    assert [row["k"] for row in report["by_draft_length"] if not row["is_estimate"]] == [3]
    for k in (1, 6):
        assert at_length(report, k)["tokens_per_s"] == pytest.approx(50 * speedup(k), rel=0.03)
    assert report["step_cost"]["terms_ms"]["fixed"] == pytest.approx([20, 20], rel=0.001)
    low, high = report["step_cost"]["terms_ms"]["token"]
    assert low < 2 < high


def test_without_a_baseline_the_range_is_wide_and_the_report_asks_for_one():
    log = logs.vllm_run(step_ms=26, shares=[0.75**n for n in (1, 2, 3)])
    alone, with_plain = logs.report(log), logs.report(log, "--baseline-tps", 50)
    wide, narrow = (np.ptp(at_length(r, 1)["tokens_per_s_range"]) for r in (alone, with_plain))
    assert wide > 2 * narrow
    assert "speculation off" in alone["step_cost"]["to_narrow"]
    assert alone["what_if"]["draft-length"]["gain"] == 1


def test_a_baseline_that_drifted_is_not_used(report_of):
    steps = accepting(Step(), 0, 1, 3)
    too_slow = report_of(steps, 50.0)
    assert too_slow["by_draft_length"] == report_of(steps)["by_draft_length"]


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
    row, today = at_length(report, 1), report["tokens_per_s"]
    assert row["tokens_per_s"] / today == pytest.approx(harmonic_mean(gains), rel=0.02)
    assert [end / today for end in row["tokens_per_s_range"]] == pytest.approx(gains, rel=0.08)


def drafted_over(hits, k):
    """The steps of a drafter that is right wherever `hits` says."""
    at, steps = 0, []
    while at < len(hits) - k:
        accepted = len(list(itertools.takewhile(bool, hits[at : at + k])))
        steps.append(Step(drafted=k, accepted=accepted))
        at += accepted + 1
    return steps


@pytest.mark.lengthy
def test_tokens_per_step_at_other_lengths_follow_the_hits(report_of):
    generator = random.Random(1)
    hits = [generator.random() < 0.7 for _ in range(4000)]
    report = report_of(drafted_over(hits, 6), ranks=1, draft_depth=6)
    for k in (1, 2, 4, 8):
        truth = np.mean([step.accepted + 1 for step in drafted_over(hits, k)])
        assert at_length(report, k)["tokens_per_step"] == pytest.approx(truth, rel=0.03)


def test_a_position_that_is_never_accepted_ends_the_gain_in_tokens(report_of):
    report = report_of([Step(drafted=4, accepted=3)] * 30, draft_depth=4, method="eagle3")
    tokens = [row["tokens_per_step"] for row in report["by_draft_length"]]
    assert tokens == pytest.approx([2, 3, 4, 4, 4, 4, 4, 4])


def test_a_long_draft_is_priced_at_a_few_lengths(report_of):
    report = report_of(accepting(Step(drafted=40), 0, 40, 3), draft_depth=40)
    lengths = [row["k"] for row in report["by_draft_length"]]
    assert lengths == [*range(1, 9), 10, 12, 16, 24, 32, 40, 48]


def test_a_lookup_is_priced_on_a_plain_recording_as_a_range(recorded):
    cost = lookup_cost(recorded([PLAIN] * 30, **OFF))
    assert cost.step_ms(0, 0) == pytest.approx((9.5, 9.5))
    low, high = cost.step_ms(3, 1)
    assert 9 < low < 11 < 20 < high
    assert cost.open_question


def test_a_lookup_is_spared_the_drafting_of_a_recorded_head(recorded):
    cost = lookup_cost(recorded([Step(draft_ms=5)] * 30, method="eagle3"), 1000 / 9)
    assert cost.step_ms(3, 1) == pytest.approx((9.5, 9.5))
    assert cost.open_question is None
