"""Whatever the server, the verdict agrees with its own figures, and fits one screen."""

import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.report import analyse
from specprof.explain.advice.situation import situation_of
from specprof.reports import text
from specprof.reports.first_screen import first_screen
from specprof.reports.report import report_document
from tests.support.recordings import Step, write_recording
from tests.support.reports import evidence, json_with_text

pytestmark = pytest.mark.lengthy
BROKEN = {
    *("not-speculating", "broken-pairing", "nothing-accepted", "too-little-data", "turn-it-off"),
    *("capacity", "loses-at-load", "cpu-contention", "uneven-replicas", "stopped-speculating"),
}
SHORTENING = ("Shorten", 'Lower `"num_speculative_tokens"`')
STEPS_A_REQUEST = 8


@dataclass(frozen=True)
class Server:
    method: str
    depth: int
    coverage: float
    hit_rate: float
    starts_cold: bool
    batches: list
    waiting: int
    steps: int
    noise: float
    parts_ms: dict
    token_ms: float
    baseline: object  # a factor on the true tok/s, or the plain run's drift and room
    seed: int

    def run(self, speculates=True, slowness=1.0, room=1):
        chance, steps = random.Random(self.seed + speculates), []
        for at in range(self.steps):
            batch = self.batches[at * len(self.batches) // self.steps] * room
            is_cold = self.starts_cold and at < self.steps / 2
            drafted = self.depth * (speculates and not is_cold and chance.random() < self.coverage)
            accepted = next((n for n in range(drafted) if chance.random() > self.hit_rate), drafted)
            times_ms = self.parts_ms | {"verify_ms": 10 + self.token_ms * batch * (1 + drafted)}
            times_ms["draft_ms"] *= drafted
            factor = slowness * chance.lognormvariate(0, self.noise)
            step = Step(
                **{name: ms * factor for name, ms in times_ms.items()},
                drafted=drafted,
                accepted=accepted,
                batch=batch,
                first_request=at // STEPS_A_REQUEST * 100,
                waiting=self.waiting,
            )
            steps.append(step)
        return steps

    def analysed(self):
        facts = {"engine": "vllm", "version": "0.33.0", "draft_depth": self.depth}
        with tempfile.TemporaryDirectory() as folder:
            baseline, path = self.baseline, Path(folder, "plain")
            if isinstance(baseline, float):
                plain = self.run(False)
                baseline *= sum(s.batch for s in plain) / sum(s.step_ns for s in plain) * 1e9
            elif baseline:
                off = facts | {"method": None, "draft_depth": None}
                baseline = specprof.load(write_recording(path, self.run(False, *baseline), **off))
            own = write_recording(Path(folder, "own"), self.run(), method=self.method, **facts)
            report = analyse(specprof.load(own), baseline)
            screen = text.render(first_screen(report, report_document(report)), 80)
            return json_with_text(report), situation_of(report), screen


SOME_MS = st.sampled_from([0.1, 0.1, 0.1, 1.5, 4.0])
SERVERS = st.builds(
    Server,
    method=st.sampled_from(["eagle3", "ngram", "suffix"]),
    depth=st.sampled_from([1, 3, 8]),
    coverage=st.sampled_from([1, 1, 1, 0.3, 0]),
    hit_rate=st.sampled_from([0.9, 0.8, 0.6, 0.3, 0]),
    starts_cold=st.sampled_from([False, False, False, True]),
    batches=st.sampled_from([[1], [1], [4], [1, 16], [1, 2, 3, 4, 8, 16]]),
    waiting=st.sampled_from([0, 0, 0, 20]),
    steps=st.sampled_from([120, 120, 120, 30, 10]),
    noise=st.sampled_from([0, 0.1, 0.8]),
    parts_ms=st.fixed_dictionaries(
        dict.fromkeys(("draft_ms", "transfer_ms", "wait_ms", "host_ms"), SOME_MS)
    ),
    token_ms=st.sampled_from([0, 0.3, 4]),
    baseline=st.sampled_from([None, 1.0, 3.0, 0.3, (1.0, 1), (1.0, 1), (1.6, 1), (1.0, 4)]),
    seed=st.integers(0, 1000),
)


def assert_no_firm_claim_against_an_interval(report):
    verdict, answer = report["verdict"], report["verdict"]["answer"]
    for pays, ends in [
        (verdict["pays"], report["intervals"]["speedup"]),
        *((load["pays"], load["speedup_interval"]) for load in report["by_load"]),
    ]:
        assert pays is None or (ends[0] > 1 if pays else ends[1] < 1)
    if report["speedup"] is not None and report["timed_steps"] >= 20:
        low, high = report["intervals"]["speedup"]
        assert (verdict["pays"] is None) == (low <= 1 <= high)
    if report["speedup"] is not None and answer["helping"].startswith("Yes"):
        assert verdict["pays"]
    if "turn-it-off" in evidence(report) or "urn speculation off." in answer["action"]:
        assert verdict["pays"] is False
    if "Estimated gain" in answer["limit"]:
        price = report["what_if"][verdict["limit"]]
        assert not price["is_upper_bound"]
        assert min(price["interval"] or [price["gain"]]) > 1


def assert_healthy_only_where_speculation_works(report):
    if report["verdict"]["limit"] == "healthy":
        assert not BROKEN & set(evidence(report))
        assert report["tokens_per_step"] > 1.05
        assert report["verdict"]["pays"] or report["speedup"] is None


def assert_no_advice_that_the_forecast_says_would_lose(report, situation):
    rates = {row["k"]: row["tokens_per_s"] for row in report["by_draft_length"] or ()}
    advice = " ".join(finding["advice"] for finding in report["verdict"]["findings"])
    if rates:
        depth = report["engine"]["draft_depth"]
        today, rates = rates[depth], {k: rate for k, rate in rates.items() if k < depth}
        assert rates.get(situation.shorter_length, today) >= today
        if max(rates.values(), default=0) <= today:
            assert not [phrase for phrase in SHORTENING if phrase in advice]
    first, last = situation.losing_batches or (0, 0)
    assert not any(load["pays"] for load in report["by_load"] if first <= load["batch"] <= last)


@settings(max_examples=60)
@given(SERVERS)
def test_a_verdict_never_contradicts_its_own_figures(server):
    report, situation, screen = server.analysed()

    assert_no_firm_claim_against_an_interval(report)
    assert_healthy_only_where_speculation_works(report)
    assert_no_advice_that_the_forecast_says_would_lose(report, situation)
    assert all(report["verdict"]["answer"].values())
    assert len(screen.splitlines()) <= 30
    assert max(map(len, screen.splitlines())) <= 80


@pytest.mark.parametrize(
    ("changes", "pays", "limit"),
    [
        ({}, True, "healthy"),
        ({"hit_rate": 0}, False, "proposer"),
        ({"batches": [1, 16], "token_ms": 0.6, "hit_rate": 0.6}, None, "loses-at-load"),
        ({"waiting": 20, "baseline": (1.0, 8)}, False, "capacity"),
        ({"method": "suffix", "starts_cold": True}, True, "cold-cache"),
        ({"baseline": (3.0, 1), "hit_rate": 0.6}, None, "drifted-baseline"),
    ],
)
def test_those_servers_reach_each_kind_of_verdict(changes, pays, limit):
    parts_ms = dict.fromkeys(("draft_ms", "transfer_ms", "wait_ms", "host_ms"), 0.1)
    good = Server("eagle3", 3, 1, 0.9, False, [1], 0, 240, 0.02, parts_ms, 0, (1.0, 1), 1)
    report, _, _ = replace(good, **changes).analysed()

    assert report["verdict"]["pays"] is pays
    assert limit in (report["verdict"]["limit"], *evidence(report))
