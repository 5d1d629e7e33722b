"""What the report makes of trials whose true figures are known."""

import json
import random
from dataclasses import replace
from itertools import count

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.records import GraphMode, StepKind
from tests.support import cli
from tests.support.recordings import write_recording
from tests.support.trial_recordings import (
    LONGEST,
    easy_and_hard_text,
    steady,
    trial_steps,
    write_trial,
)

ON_GPU = {"engine": "vllm", "version": "0.35.0", "device": "cuda", "settings": {"max_num_seqs": 64}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trial.specprof"


def arms_of(report, name):
    return [arm[name] for arm in report["trial"]["arms"]]


def text_of(path):
    return " ".join(cli.run("report", path).stdout.split())


def in_pieces_unless_longest(length):
    return replace(steady(length), graph_mode=GraphMode(2 if length == LONGEST else 1))


def test_the_arms_have_their_true_figures_and_give_the_baseline(path):
    report = cli.report(write_trial(path, trial_steps()))
    assert arms_of(report, "k") == [0, 1, 2, 4]
    assert arms_of(report, "step_ms") == pytest.approx([10, 11, 12, 14])
    assert arms_of(report, "tokens_per_step") == pytest.approx([1, 1, 2, 3])
    assert arms_of(report, "tokens_per_s") == pytest.approx([100, 1000 / 11, 2000 / 12, 3000 / 14])
    assert arms_of(report, "is_lower_bound") == [False] * 4
    assert min(arms_of(report, "steps")) >= 30 * 6
    assert report["baseline"] == {"step_ms": pytest.approx(10), "origin": "trial"}
    assert (report["speedup"], report["break_even"]) == pytest.approx((3 / 1.4, 1.4))
    assert report["verdict"]["pays"] is True
    assert "The server's own length, 4, was the fastest." in text_of(path)


def test_the_ordinary_figures_are_those_of_a_recording_without_the_trial(path, tmp_path):
    steps = trial_steps()
    ordinary = [step for step in steps if step.trial is None]
    with_trial = cli.report(write_trial(path, steps))
    alone = write_recording(tmp_path / "alone.specprof", ordinary, ranks=1, draft_depth=LONGEST)
    without = cli.report(alone)
    keys = ("timed_steps", "counts", "accepted_by_position", "step_ms", "budget_ms", "tokens_per_s")
    for key in (*keys, "latency_ms", "collectives"):
        assert with_trial[key] == without[key]
    assert with_trial["acceptance"]["by_batch"] == without["acceptance"]["by_batch"]
    assert with_trial["by_load"][0]["step_ms"] == pytest.approx(14)
    assert without["trial"] is None


def test_warm_up_switching_and_prefill_are_left_out(path):
    def spoiled(at, step):
        if step.trial and (step.trial.round == 0 or not step.trial.is_settled):
            return replace(step, host_ms=30)
        return replace(step, kind=StepKind.MIXED, host_ms=30) if at % 13 == 0 else step

    report = cli.report(write_trial(path, [spoiled(*each) for each in enumerate(trial_steps())]))
    assert arms_of(report, "step_ms") == pytest.approx([10, 11, 12, 14])


@pytest.mark.lengthy
@pytest.mark.parametrize("tokens_a_request", [600, 1200], ids=["by request", "within requests"])
def test_long_drafts_are_not_flattered_by_easy_text(path, tokens_a_request):
    steps = trial_steps(easy_and_hard_text(600), rounds=280, tokens_a_request=tokens_a_request)
    true = [2 / (1 + 1 / (1 + k)) for k in (0, 1, 2, 4)]
    pooled = [1 + step.accepted for step in steps if step.trial and step.drafted == LONGEST]
    assert sum(pooled) / len(pooled) > 1.15 * true[-1]
    report = cli.report(write_trial(path, steps))
    assert arms_of(report, "tokens_per_step") == pytest.approx(true, rel=0.04)
    low, high = arms_of(report, "intervals")[-1]["tokens_per_step"]
    assert low < arms_of(report, "tokens_per_step")[-1] < high


@pytest.mark.lengthy
def test_short_requests_do_not_understate_long_drafts(path):
    chance = random.Random(0)

    def step_at(length):
        return replace(steady(length), accepted=chance.choice([0, length]))

    steps = trial_steps(step_at, rounds=300, tokens_a_request=60)
    longest = [1 + step.accepted for step in steps if step.drafted == LONGEST]
    found = arms_of(cli.report(write_trial(path, steps)), "tokens_per_step")[-1]
    assert found == pytest.approx(sum(longest) / len(longest), rel=0.05)


def test_arms_are_compared_at_like_batches(path):
    numbers = count()

    def step_at(length):
        """Length 0 happens to meet the large batch in half of its steps, and the others seldom."""
        is_large = next(numbers) % (2 if length == 0 else 7) == 0
        return replace(steady(length), batch=8, host_ms=10.2) if is_large else steady(length)

    report = cli.report(write_trial(path, trial_steps(step_at)))
    plain_ms, *others_ms = arms_of(report, "step_ms")
    assert [ms - plain_ms for ms in others_ms] == pytest.approx([1, 2, 4])
    assert report["trial"]["batch"] == pytest.approx(1 + 0.7 * (plain_ms - 10))
    by_load = analyse(specprof.load(path)).trial.speedup_by_load
    assert [by_load[cell].value for cell in sorted(by_load)] == pytest.approx([3 / 1.4, 3 / 1.2])


@pytest.mark.parametrize(
    "handicapped",
    [{"step_at": in_pieces_unless_longest}, {"lacks_graph": (0, 1, 2)}],
    ids=["lost its graph", "padded"],
)
def test_a_lower_bound_never_proves_that_speculation_pays(path, handicapped):
    report = cli.report(write_trial(path, trial_steps(**handicapped), **ON_GPU))
    assert arms_of(report, "is_lower_bound") == [True, True, True, False]
    assert report["speedup"] > 2
    assert report["verdict"]["pays"] is None
    assert report["bounds"]["speedup"] == "upper"
    assert report["bounds"]["trial.arms[].tokens_per_s"] == "lower"
    text = text_of(path)
    assert "Cannot tell. It gives at most 2.14x" in text
    assert "[[1,60,4],[61,61,2],[62,62,1],[63,63,0],[64,64,4]]" in text
    assert "was the fastest" not in text


def test_a_loss_to_a_lower_bound_stands(path):
    def step_at(length):
        return replace(in_pieces_unless_longest(length), accepted=0)

    report = cli.report(write_trial(path, trial_steps(step_at), **ON_GPU))
    assert report["verdict"]["pays"] is False
    assert "Length 0 was the fastest, with at least 1.40x" in text_of(path)


def test_the_flags_for_exact_arms_fit_a_small_server_of_the_older_runner(path):
    facts = ON_GPU | {"version": "0.33.0", "settings": {"max_num_seqs": 4}}
    told = {"settings": {"use_v2_model_runner": False}}
    report = cli.report(write_trial(path, trial_steps(lacks_graph=(0,)), trial=told, **facts))
    advice = report["trial"]["advice"]
    table = json.loads(advice[advice.index("[[") : advice.index("]]") + 2])
    assert table == [[1, 1, 4], [2, 2, 2], [3, 3, 1], [4, 4, 0], [5, 5, 4]]
    assert "`--max-num-seqs 5`" in advice
    assert "`VLLM_USE_V2_MODEL_RUNNER=1`" in advice


@pytest.mark.parametrize(("shortens", "bounds"), [(True, [False] * 4), (False, [0, 1, 1, 0])])
def test_a_drafter_that_ignores_the_length_makes_lower_bounds(path, shortens, bounds):
    def step_at(length):
        return replace(steady(length), draft_ms=max(length, 1) if shortens else LONGEST)

    report = cli.report(write_trial(path, trial_steps(step_at), method="eagle"))
    assert arms_of(report, "is_lower_bound") == bounds
    assert report["baseline"]["step_ms"] == pytest.approx(10)
    assert "less the drafting" in report["estimated"]["baseline.step_ms"]


def test_requests_that_are_shorter_than_a_round_give_estimates(path):
    report = cli.report(write_trial(path, trial_steps(tokens_a_request=20)))
    assert report["trial"]["missed_share"] > 0.5
    assert "missed a length" in report["estimated"]["trial.arms[].tokens_per_step"]


def test_a_trial_of_few_rounds_decides_nothing(path):
    report = cli.report(write_trial(path, trial_steps(rounds=3)))
    assert arms_of(report, "k") == [0, 1, 2, 4]
    assert report["verdict"]["pays"] is None
    assert "run a trial with --trial-rounds 30" in text_of(path)


@pytest.mark.parametrize(
    ("steps", "reason"), [(40, "has traffic"), (60, "too few"), (100, "too few")]
)
def test_a_trial_that_was_cut_short_says_why_it_has_no_arms(path, steps, reason):
    report = cli.report(write_trial(path, trial_steps()[:steps]))
    assert report["trial"] is None
    assert reason in report["not_measured"]["trial"]
    assert report["baseline"] is None


def test_a_given_baseline_goes_before_the_trial(path):
    report = cli.report(write_trial(path, trial_steps()), "--baseline-tps", 120)
    assert report["baseline"]["origin"] == "given"
    assert len(report["trial"]["arms"]) == 4


def test_a_range_of_time_cuts_the_trial_too(path):
    report = cli.report(write_trial(path, trial_steps()), "--from", 5)
    assert report["timed_steps"] == 0
    assert 15 < report["trial"]["rounds"] < 25
    assert arms_of(report, "step_ms") == pytest.approx([10, 11, 12, 14])
