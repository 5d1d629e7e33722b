"""The verdict on the motivating case, and each finding with the nearest case that lacks it."""

import re
from dataclasses import replace

import pytest

from specprof.model.traits import Lookup
from specprof.records import ABSENT, ALL_PARTS, GraphMode, Part, Phase
from tests.support.recordings import PLAIN, Step, accepting, of_three_requests
from tests.support.reports import evidence

MISS = replace(PLAIN, draft_ms=0.5)
OFF = {"method": None, "draft_depth": None}


def requests(count, steps):
    return [replace(step, first_request=n) for n in range(count) for step in steps]


def generating(steps, prompt_tokens=20):
    result, generated = [], 1
    for step in steps:
        lengths = {"generated_tokens": generated, "context_tokens": prompt_tokens + generated}
        result.append(replace(step, **lengths))
        generated += step.accepted + 1
    return result


@pytest.mark.parametrize(
    ("transfer_ms", "measured", "limit"),
    [
        (20, ALL_PARTS, "interconnect"),
        (4, ALL_PARTS, "proposer"),
        (20, ALL_PARTS - Part.COLLECTIVES, "unknown"),
    ],
)
def test_the_motivating_case(report_of, transfer_ms, measured, limit):
    verify_ms = 1000 * 1.3 / 41 - transfer_ms - 0.9
    step = Step(0.5, verify_ms, transfer_ms, calls=122, drafted=8, measured=measured)
    steps = accepting(step, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2)
    report = report_of(steps, 82.0, ranks=2, draft_depth=8)
    figures = [report[key] for key in ("tokens_per_s", "tokens_per_step", "speedup", "break_even")]
    assert figures == pytest.approx([41, 1.3, 0.5, 2.6])
    assert report["verdict"]["limit"] == limit
    summary = report["verdict"]["summary"]
    assert summary.startswith("Helping: No. It gives 0.50x the speed of plain decoding")
    assert re.search("(?i)turn speculation off|without speculation", summary)
    assert "Break-even is 2.60 tokens a step, from the given tok/s, and it gets 1.30." in summary
    assert ("A free link would not be enough (an estimated 0.57x)" in summary) == (transfer_ms == 4)
    assert "perfect drafter" not in summary
    assert "turn-it-off" in evidence(report)


def test_it_says_when_even_a_perfect_drafter_would_lose(report_of):
    report = report_of([Step(drafted=1, accepted=1)] * 30, 250.0, draft_depth=1)
    assert report["ceilings"]["perfect_drafter"] == pytest.approx(0.8)
    assert "Even a perfect drafter would lose (an estimated 0.80x)" in report["verdict"]["summary"]


def test_a_long_draft_that_never_lands_is_the_limit(report_of):
    step = Step(draft_ms=5.4, drafted=12, accepted=2)
    report = report_of([step] * 30, method="eagle3", draft_depth=12)
    assert report["verdict"]["limit"] == "draft-length"
    # Drafting alone saves that much. What verifying saves is not known without a baseline.
    assert 14.9 / 10.4 <= report["what_if"]["draft-length"]["gain"] < 1.1 * 14.9 / 10.4
    assert "with a draft length of 2" in report["verdict"]["summary"]


def test_a_healthy_server_has_no_finding(report_of):
    assert evidence(report_of(requests(4, [Step()] * 10), 100.0)) == {}


def test_every_finding_has_advice_and_a_way_to_confirm_it(report_of):
    findings = report_of([Step(accepted=0, transfer_ms=9)] * 30, 100.0)["verdict"]["findings"]
    assert len(findings) == 6
    assert all(
        finding["action"] in finding["advice"] and finding["confirm"] for finding in findings
    )


@pytest.mark.parametrize("step", [MISS, Step(accepted=0, real_drafted=0)], ids=["none", "padding"])
def test_speculation_that_never_drafts_is_not_called_broken(report_of, step):
    report = report_of([step] * 40, method="eagle")
    assert evidence(report)["not-speculating"] == "none of 40 request steps had a draft"
    assert "broken-pairing" not in evidence(report)
    assert "it never drafted" in report["verdict"]["answer"]["helping"]
    assert "not-speculating" not in evidence(report_of([PLAIN] * 40, **OFF))


@pytest.mark.parametrize(
    ("hits", "method", "is_broken"),
    [
        (4, "eagle3", True),
        (6, "eagle3", False),
        (0, "ngram", False),
        (4, "ngram-mod,draft-simple", True),
    ],
)
def test_a_broken_pairing(report_of, hits, method, is_broken):
    report = report_of([Step(accepted=1)] * hits + [Step(accepted=0)] * (100 - hits), method=method)
    expected = "the first position was accepted in 4.0% of 100 drafts" if is_broken else None
    assert evidence(report).get("broken-pairing") == expected


@pytest.mark.lengthy
def test_short_outputs_explain_a_poor_lookup(report_of):
    steps = requests(8, generating([*[MISS] * 9, Step(accepted=1)] * 4))
    report = report_of(steps)
    assert "generated tokens" in evidence(report)["short-outputs"]
    assert "The outputs were short" in report["verdict"]["answer"]["limit"]
    assert "cold-cache" not in evidence(report)
    assert "short-outputs" not in evidence(report_of(steps, method="eagle3"))
    long_prompts = [replace(step, context_tokens=9000) for step in steps]
    assert "short-outputs" not in evidence(report_of(long_prompts))


def test_a_lookup_that_improves_as_it_generates(report_of):
    found = evidence(report_of(requests(3, generating([MISS] * 250 + [Step(accepted=3)] * 60))))
    assert "1.00 tokens up to 31 generated, and 4.00 from 256 on" in found["short-outputs"]
    assert "cold-cache" not in found


@pytest.mark.parametrize(
    ("is_shared", "warm_requests", "was_cold"),
    [(True, 5, True), (False, 5, False), (True, 1, False)],
)
def test_only_a_shared_cache_warms_up_and_one_request_does_not_show_it(
    report_of, recorded, monkeypatch, is_shared, warm_requests, was_cold
):
    lookup = Lookup(True, is_shared)
    monkeypatch.setattr("specprof.collectors.engines.registry._of_chain", lambda _: lookup)
    miss, hit = Step(accepted=0), Step(accepted=3)
    steps = [replace(miss, first_request=at // 10) for at in range(90)]
    steps += [replace(hit, first_request=9 + at * warm_requests // 30) for at in range(30)]

    report = report_of(steps, recorded([replace(PLAIN, verify_ms=4.5)] * 30, **OFF))

    expected = "a step gave 1.0 tokens at first, and 4.0 in the last quarter" if was_cold else None
    assert evidence(report).get("cold-cache") == expected
    assert report["speedup"] == pytest.approx((4 if was_cold else 1.75) / 2)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("learns", "tokens", "phrase"),
    [
        (None, 700, "5% of steps had a draft after 512"),
        (False, 100, "does not add generated tokens"),
        (None, 100, None),
        (True, 700, None),
    ],
)
def test_a_cache_that_does_not_learn_is_not_called_cold(
    report_of, monkeypatch, learns, tokens, phrase
):
    lookup = Lookup(learns, False)
    monkeypatch.setattr("specprof.collectors.engines.registry._of_chain", lambda _: lookup)
    found = evidence(report_of(generating([*[MISS] * 19, Step(accepted=0)] * (tokens // 20))))
    assert ("cache-not-learning" in found) == bool(phrase)
    if phrase:
        assert phrase in found["cache-not-learning"]
        assert "short-outputs" not in found


def test_low_coverage_behind_a_good_accept_length(report_of):
    found = evidence(report_of([*[MISS] * 99, Step(accepted=3)]))["low-coverage"]
    assert all(figure in found for figure in ("4.00", " 1% ", "1.03"))
    assert "low-coverage" not in evidence(report_of([MISS, Step(), Step()] * 20))


@pytest.mark.parametrize(("long", "decays"), [((0, 0, 1), True), ((2, 1, 3), False)])
def test_acceptance_that_decays_with_context(report_of, long, decays):
    steps = accepting(Step(context_tokens=1500), 1, 2, 3)
    steps += accepting(Step(context_tokens=20_000), *long)
    report = report_of(steps, method="eagle3")
    expected = "a step gives 3.00 tokens at contexts up to 2,047, and 1.33 from 16,384 on"
    assert evidence(report).get("context-decay") == (expected if decays else None)


@pytest.mark.lengthy
def test_lost_graphs_name_the_batch_where_they_end(report_of, recorded):
    full = Step(graph_mode=GraphMode.FULL, batch=2)
    eager = Step(graph_mode=GraphMode.EAGER, batch=3, verify_ms=29)
    found = evidence(report_of([full, eager] * 20))["lost-graphs"]
    assert "50% eager, all of them at batches of 3 or more; they take 30.00 ms" in found
    assert "lost-graphs" not in evidence(report_of([*[full] * 39, eager]))

    def against(mode):
        plain = recorded([replace(PLAIN, graph_mode=mode, batch=3)] * 30, **OFF)
        return evidence(report_of([eager] * 30, plain))

    assert against(GraphMode.FULL)["lost-graphs"].endswith("the baseline ran 100% full")
    assert "lost-graphs" not in against(GraphMode.EAGER)
    assert "lost-graphs" not in evidence(report_of([eager] * 30))


def test_a_drafter_that_pays_its_own_collectives(report_of):
    step = Step(transfer_ms=2, calls_in=Phase.DRAFT)
    found = evidence(report_of([step] * 30))["drafter-collectives"]
    assert found == "drafting makes 10 collectives a step, whose transfer takes 2.00 ms of 11.90 ms"
    assert "drafter-collectives" not in evidence(report_of([Step(transfer_ms=2)] * 30))


def test_kv_pressure_is_a_queue_in_front_of_a_full_cache(report_of, recorded):
    plain = recorded([replace(PLAIN, batch=4, waiting=0)] * 30, **OFF)
    found = evidence(report_of([Step(batch=4, waiting=9, kv_permille=950)] * 30, plain))
    assert found["kv-pressure"] == (
        "in 100% of decode steps the KV cache was 95% full, with 4.0 requests running and "
        "9.0 waiting; the baseline had 4.0 running and 0.0 waiting"
    )
    assert "kv-pressure" not in evidence(report_of([Step(waiting=9, kv_permille=300)] * 30))


@pytest.mark.parametrize(
    ("steps", "phrase"),
    [
        ([Step()] * 5, "5 decode steps were timed"),
        ([Step()] * 50, "that of one request"),
        (requests(3, [Step(accepted=3)] * 10) + [Step(accepted=0)] * 30, "only known to lie"),
    ],
)
def test_too_little_data(report_of, steps, phrase):
    assert phrase in evidence(report_of(steps))["too-little-data"]


def test_acceptance_is_broken_down_every_way(report_of):
    early = Step(accepted=0, context_tokens=300, generated_tokens=5, batch=1)
    late = Step(accepted=3, context_tokens=700, generated_tokens=200, batch=4, first_request=1)
    report = report_of([early] * 20 + [late] * 10, 100.0)

    def by(name):
        keys = ("low", "high", "request_steps", "tokens_per_step")
        return [[bucket[key] for key in keys] for bucket in report["acceptance"][name]]

    assert by("by_context") == [[256, 511, 20, 1], [512, 1023, 40, 4]]
    assert by("by_batch") == [[1, 1, 20, 1], [4, 7, 40, 4]]
    assert by("by_progress") == [[0, 31, 20, 1], [128, 255, 40, 4]]
    each = report["acceptance"]["by_request"]
    assert (each["requests"], each["lowest"], each["median"]) == (5, 1, 4)
    assert "by batch          1: 1.00; 4-7: 4.00" in report["text"]
    unseen = report_of([Step(context_tokens=ABSENT, generated_tokens=ABSENT)] * 30)
    assert unseen["acceptance"]["by_context"] is unseen["acceptance"]["by_progress"] is None


def test_the_hosts_functions_are_shown_or_said_to_be_missing(report_of):
    steps = [Step(host_ms=10)] * 30
    assert "py-spy" in report_of(steps)["not_measured"]["host_functions"]
    assert "host_functions" not in report_of([Step()] * 30)["not_measured"]
    function = {"name": "penalise", "file": "logits.py", "caller": "sample", "samples": 80}
    report = report_of(steps, host_functions={"samples": 100, "functions": [function]})
    assert report["host_functions"]["top"][0]["share"] == 0.8
    assert "penalise (logits.py), from sample" in report["text"]


def test_a_trivial_gain_is_not_blamed_for_a_loss(report_of):
    verdict = report_of([Step(verify_ms=50, transfer_ms=0.5, accepted=3)] * 30, 82.0)["verdict"]
    assert verdict["limit"] == "unknown"
    assert "add --baseline" in verdict["summary"]
    assert "free link" not in verdict["summary"]


def test_a_healthy_verdict_says_what_it_could_not_rule_out(report_of):
    verdict = report_of(of_three_requests([Step(drafted=16)] * 30), draft_depth=16)["verdict"]
    assert verdict["limit"] == "healthy"
    assert "leave open whether another draft length would gain" in verdict["summary"]


def test_with_a_rank_missing_its_wait_is_not_called_transfer(report_of):
    report = report_of([Step(transfer_ms=1, wait_ms=8)] * 30, seen_ranks=1)
    assert evidence(report)["interconnect"].startswith("transfer takes at most 17.00 ms")
    assert report["verdict"]["findings"][0]["advice"].startswith("Record every rank")


def test_a_change_of_load_is_not_too_little_data(report_of):
    steps = [Step(batch=batch) for batch in (1, 8, 64) for _ in range(30)]
    assert "too-little-data" not in evidence(report_of(steps))


def test_an_interval_stays_within_what_is_possible(report_of):
    steps = [Step(accepted=2)] * 200 + requests(6, [Step(accepted=0), Step(accepted=3)])
    (bucket,) = report_of(steps)["acceptance"]["by_batch"]
    assert 1 <= bucket["interval"][0] < bucket["interval"][1] <= 4


def test_a_longer_draft_is_advised_but_is_not_the_limit(report_of):
    steps = of_three_requests(accepting(Step(drafted=1), 1, 1, 1, 1, 0))
    verdict = report_of(steps, 1000 / 9.5, draft_depth=1, method="eagle3")["verdict"]
    assert verdict["limit"] == "healthy"
    assert [finding["cause"] for finding in verdict["findings"]] == ["draft-length"]
    assert verdict["answer"]["action"].startswith("Raise the draft length from 1 to ")


def test_a_healthy_server_whose_draft_is_likely_too_long_is_not_told_of_a_longer_one(report_of):
    steps = of_three_requests([Step(verify_ms=29)] * 30)
    answer = report_of(steps, 82.0)["verdict"]["answer"]
    assert answer["limit"].endswith("healthy, and could take a shorter draft.")
    assert answer["action"].startswith("Lower the draft length from 3 to 2.")
