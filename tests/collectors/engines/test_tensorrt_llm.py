"""The TensorRT-LLM adapter on a stand-in: this checks its logic, and proves nothing about the
engine."""

import time
from contextlib import contextmanager

import pytest

from specprof.collectors.engines.tensorrt_llm import probe as tensorrt_llm
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.records import ABSENT, Clock, StepKind
from tests.support.machine import needs_injector
from tests.support.stand_in import adapter_text, stand_in
from tests.support.toy import Probed

pytestmark = [needs_injector, pytest.mark.process]

ADAPTER = adapter_text(tensorrt_llm)
WITH_A_CLOCK = ADAPTER.replace('"device": "cuda"', '"device": "cpu"')
PROMPT_AND_NEW_TOKENS = [(5, 17), (20, 30), (30, 9)]
COUNTS = ("request_steps", "drafts", "real_drafts", "drafted", "accepted", "delivered")
IDLE_S = 0.2


@contextmanager
def executor(*arguments):
    with stand_in("tensorrt_like.py", *arguments) as server:
        yield server
        assert not server.ask()["hooked"]


def record(*arguments, adapter=ADAPTER, idle_s=0):
    """Two bursts of requests. Gives the attachment and the stand-in's own totals."""
    with executor(*arguments) as server, Probed(server.pid, adapter, wake=True) as probed:
        probed.wait_for(State.RECORDING)
        server.ask(run=PROMPT_AND_NEW_TOKENS)
        time.sleep(idle_s)
        totals = server.ask(run=PROMPT_AND_NEW_TOKENS)["totals"]
    return probed, totals


def assert_counts_equal(probed, totals):
    steps, requests = probed.table("steps"), probed.table("requests")
    assert totals["request_steps"] > 20
    assert {name: steps[name].sum() for name in COUNTS} == {name: totals[name] for name in COUNTS}
    assert requests.real_drafted.sum() == totals["real_drafted"]
    assert set(steps.kind) == set(StepKind)
    assert (requests.context_tokens - requests.generated_tokens).isin([5, 20, 30]).all()


def says(probed, phrase):
    return any(phrase in notice for notice in probed.attachment.facts.notices)


@pytest.mark.parametrize("version", [(), ("--old",)], ids=["recent", "old"])
def test_padded_ngram_drafts_count_as_drafted_but_not_as_real(core, version):
    probed, totals = record("ngram", *version)
    assert 0 < totals["real_drafts"] < totals["drafts"]
    assert_counts_equal(probed, totals)
    facts, times = probed.attachment.facts, probed.table("step_times")
    assert (facts.method, facts.draft_depth, facts.model) == ("ngram", 3, "tiny")
    assert says(probed, "has not yet been run against a real server")
    assert "told apart" not in facts.absent["draft"]
    assert set(times.clock) == {Clock.RESULTS}
    assert set(times.draft_ns) == set(times.verify_ns) == {ABSENT}


@pytest.mark.parametrize("version", [(), ("--old",)], ids=["recent", "old"])
def test_one_model_counts_late_results_and_cannot_tell_draft_from_verify(version):
    probed, totals = record("eagle3_one_model", "--overlap", *version)
    assert_counts_equal(probed, totals)
    facts = probed.attachment.facts
    assert facts.method == "eagle3"
    assert "cannot be told apart" in facts.absent["draft"]
    assert "cannot be told apart" in facts.absent["verify"]
    assert Clock.LATE_RESULTS in set(probed.table("step_times").clock)


def test_speculation_off_records_and_leaves_out_idle_time_and_dummy_requests(core):
    probed, totals = record("none", "--overlap", "--attention-dp", idle_s=IDLE_S)
    assert_counts_equal(probed, totals)
    steps, times = probed.table("steps"), probed.table("step_times")
    assert probed.attachment.facts.method is None
    assert steps.batch.max() == len(PROMPT_AND_NEW_TOKENS)
    assert steps.tokens[0] == 5 + 8 + 8  # the prompts' first chunks
    assert says(probed, "those of one rank")
    assert len(times) == len(steps)
    idle_ns = times.start_ns.to_numpy()[1:] - (times.start_ns + times.step_ns).to_numpy()[:-1]
    assert idle_ns.max() >= IDLE_S * 1e9


@pytest.mark.parametrize("loop", [("ngram",), ("eagle3", "--overlap")], ids=["plain", "overlap"])
def test_a_separate_drafter_is_timed_where_there_is_a_clock(loop):
    probed, totals = record(*loop, adapter=WITH_A_CLOCK)
    assert_counts_equal(probed, totals)
    times = probed.table("step_times")
    assert len(times) == len(probed.table("steps"))
    assert times.draft_ns.min() >= 1e6
    assert times.verify_ns.min() >= 2e6
    assert times.sample_ns.min() > 0


def test_an_early_pipeline_stage_counts_and_times_no_phase():
    probed, totals = record("none", "--pipeline", adapter=WITH_A_CLOCK)
    assert_counts_equal(probed, totals)
    assert "pipeline-parallel" in probed.attachment.facts.absent["verify"]


def test_a_moved_drafter_leaves_only_its_phase_absent():
    probed, totals = record("ngram", "--move=prepare_draft_tokens", adapter=WITH_A_CLOCK)
    assert_counts_equal(probed, totals)
    times = probed.table("step_times")
    assert "prepare_draft_tokens" in probed.attachment.facts.absent["draft"]
    assert set(times.draft_ns) == {ABSENT}
    assert times.verify_ns.min() >= 2e6


def test_a_sampler_that_does_not_count_accepted_tokens_is_named():
    probed, totals = record("eagle3_one_model", "--old", "--uncounted")
    assert probed.table("steps").accepted.sum() == totals["delivered"] - totals["request_steps"]
    assert says(probed, "taken from the tokens delivered")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("ngram", "--move=_update_requests"), "no PyExecutor._update_requests"),
        (("none", "--front-end"), "front end"),
    ],
)
def test_what_cannot_be_counted_ends_the_attach_with_the_reason(core, arguments, phrase):
    with executor(*arguments) as server:
        try:
            with Probed(server.pid, ADAPTER, wake=True) as probed:
                probed.wait_for(State.FAILED)
            cause = probed.attachment.cause
        except SpecprofError as error:  # the probe may leave before the injector returns
            cause = str(error)
    assert phrase in cause


def test_drafts_kept_elsewhere_end_the_attach_before_a_wrong_count():
    with (
        executor("eagle3_one_model", "--old", "--no-drafts") as server,
        Probed(server.pid, ADAPTER, wake=True) as probed,
    ):
        probed.wait_for(State.RECORDING)
        server.ask(run=PROMPT_AND_NEW_TOKENS)
        probed.wait_for(State.FAILED)
    assert "py_draft_tokens" in probed.attachment.cause
    requests = probed.table("requests")
    assert (requests.accepted <= requests.drafted).all()


def test_the_executor_that_sizes_the_cache_is_not_hooked():
    with executor("ngram", "--loading") as server, Probed(server.pid, ADAPTER, wake=True) as probed:
        probed.wait_for(State.LOADING)
        assert not server.ask()["hooked"]
        server.ask(load=True)
        probed.wait_for(State.RECORDING)
        totals = server.ask(run=PROMPT_AND_NEW_TOKENS * 2)["totals"]
    assert_counts_equal(probed, totals)
