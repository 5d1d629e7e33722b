"""The paths of the SGLang and vLLM adapters that no release takes on a CPU.

The stand-ins check the adapters' logic. That the engines have these names is test_sources.py's.
"""

import time

import pytest

from specprof.collectors.engines.sglang import probe as sglang
from specprof.collectors.engines.vllm import probe as vllm
from specprof.model.state import State
from specprof.records import ABSENT, Clock, Phase, StepKind
from tests.support.cores import notices_of
from tests.support.machine import needs_injector
from tests.support.stand_in import adapter_text, stand_in
from tests.support.toy import Probed

pytestmark = [needs_injector, pytest.mark.process, pytest.mark.usefixtures("core")]
LIMITS = [17, 30, 9]
IDLE_S = 0.15
DRAFT, VERIFY, SAMPLE = Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE


def record(adapter, *arguments, idle_s=0):
    script = f"{adapter.__name__.split('.')[-2]}_like.py"
    with (
        stand_in(script, *arguments) as server,
        Probed(server.pid, adapter_text(adapter)) as probed,
    ):
        probed.wait_for(State.RECORDING)
        server.ask(run=LIMITS)
        time.sleep(idle_s)
        totals = server.ask(run=LIMITS)
    return probed, totals


def assert_exact(probed, totals):
    steps = probed.table("steps")
    assert len(steps) == totals["steps"]
    assert totals["accepted"] > 20
    for name in ("request_steps", "drafted", "accepted", "delivered"):
        assert steps[name].sum() == totals[name], name


def phases_of_decode_steps(probed):
    decode = probed.table("steps").query("kind == @StepKind.DECODE").step
    return set(probed.table("spans").groupby("step").phase.agg(tuple)[decode])


@pytest.mark.parametrize(
    "arguments", [["eagle-v1"], ["ngram-v1"], ["eagle-v2"], ["eagle-v2", "--overlap"]], ids=" ".join
)
def test_each_sglang_generation_gives_exact_counts_and_every_phase(core, arguments):
    probed, totals = record(sglang, *arguments)
    assert_exact(probed, totals)
    assert phases_of_decode_steps(probed) == {(DRAFT, VERIFY, SAMPLE, DRAFT)}
    assert len(probed.table("step_times")) == totals["steps"]
    assert probed.table("step_times").probe_ns.min() > 0
    assert set(probed.table("steps").kind) == {StepKind.PREFILL, StepKind.DECODE}
    facts = probed.attachment.facts
    assert (facts.notices, facts.absent) == (notices_of(core), {})
    assert facts.draft_depth == (2 if arguments == ["eagle-v1"] else 3)  # that one is a tree
    real_drafts = totals.get("real_drafts", totals["request_steps"])
    assert probed.table("steps").real_drafts.sum() == real_drafts


def test_an_overlapped_result_goes_to_the_step_that_made_it():
    probed, _ = record(sglang, "eagle-v2", "--overlap")
    steps = probed.table("steps").merge(probed.table("step_times"), on="step")
    assert ((steps.draft_ns > 0) == (steps.kind == StepKind.DECODE)).all()
    # A request that has finished rides along for one more step, and is not counted in it.
    assert (steps.request_steps < steps.batch)[steps.kind == StepKind.DECODE].any()


def test_an_unknown_worker_gives_step_verify_and_counts():
    probed, totals = record(sglang, "unknown", "--overlap")
    assert_exact(probed, totals)
    times = probed.table("step_times")
    assert (times.verify_ns > 0).all()
    assert set(times.draft_ns) == set(times.sample_ns) == {ABSENT}
    assert "does not know how Unknown drafts" in probed.attachment.facts.absent["draft"]


def test_drafting_with_the_target_is_not_passed_off_as_verifying():
    probed, totals = record(sglang, "drafts-with-target")
    assert_exact(probed, totals)
    assert set(probed.table("step_times").verify_ns[1:]) == {ABSENT}
    assert "more than once a step" in probed.attachment.facts.absent["verify"]


def test_moved_hook_points_cost_only_their_own_part():
    probed, totals = record(sglang, "eagle-v1", "--moved", idle_s=IDLE_S)
    assert_exact(probed, totals)
    times = probed.table("step_times")
    assert (times.verify_ns > 0).all()
    assert set(times.draft_ns) == {ABSENT}
    assert "has no EagleV1.forward_draft_extend" in probed.attachment.facts.absent["draft"]
    gaps_ns = times.start_ns.diff() - times.step_ns.shift()
    assert gaps_ns.max() >= IDLE_S * 1e9  # idle time stayed out of the steps


@pytest.mark.parametrize(
    ("runner", "phases"),
    [("inline", (VERIFY, SAMPLE, DRAFT)), ("graphs", (VERIFY, SAMPLE, VERIFY, SAMPLE, DRAFT))],
)
def test_vllm_runners_without_a_forward_method_give_every_phase(core, runner, phases):
    probed, totals = record(vllm, runner)
    assert_exact(probed, totals)
    assert phases_of_decode_steps(probed) == {phases}
    assert (probed.table("step_times").verify_ns >= 2e6).all()  # the pass, and its logits
    assert probed.attachment.facts.notices == notices_of(core)
    # Slots that pad a new request are drafted, as vLLM counts, but are no real draft.
    assert probed.table("steps").real_drafts.sum() == totals["steps"] - 2 * len(LIMITS)


def test_an_unknown_vllm_runner_gives_counts_and_step_time():
    probed, totals = record(vllm, "other-runner")
    assert_exact(probed, totals)
    assert set(probed.table("step_times").clock) == {Clock.RESULTS}
    assert "does not know the model runner" in probed.attachment.facts.absent["verify"]


def test_a_vllm_that_counts_in_another_way_is_reported():
    probed, _ = record(vllm, "inline", "--counts-otherwise")
    assert "counted some steps' drafts differently" in probed.attachment.facts.notices[-1]
