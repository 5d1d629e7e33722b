"""Steps and phases from Python frames and from launch order, where spans do not mark them."""

from contextlib import contextmanager

import pytest

from tests.support import in_process
from tests.support.traces import ARGMAX, GEMM, Trace, report_on

STEP = "execute_context_0(0)_generation_2(8)"
V1, V2 = "vllm/v1/worker/gpu_model_runner.py(1)", "vllm/v1/worker/gpu/model_runner.py(1)"
EAGLE = "sglang/srt/speculative/eagle_worker.py(1)"
TARGET = "sglang/srt/managers/tp_worker.py(1): forward_batch_generation"
REJECTION, TREE = "rejection_greedy_sample_kernel", "void VerifyTreeGreedy<int, long>(int*)"


@pytest.fixture
def report_of(tmp_path):
    def report(step, steps=6, trace=None):
        trace = trace or Trace()
        for _ in range(steps):
            step(trace)
            trace.device_us += 500
        return report_on(trace.save(tmp_path / "trace.json"))

    return report


@contextmanager
def inside(trace, name, category="python_function"):
    start_us = trace.host_us
    yield
    trace.add(category, name, start_us, trace.host_us - start_us)


def phases_ms(report):
    return [report["budget_ms"][part] for part in ("draft", "verify", "sample", "host")]


def estimated_parts(report):
    return {key.removeprefix("budget_ms.") for key in report["estimated"] if "budget_ms" in key}


def v2_step(trace):
    logits = "vllm/model_executor/models/llama.py(1): compute_logits"
    trace.phase(STEP, [(GEMM, 8000)])
    with inside(trace, f"{V2}: sample"):
        trace.frame(logits, [(GEMM, 1000)], graph=False)
        trace.launch([(ARGMAX, 100), ("_rejection_kernel", 100)], graph=False)
    with inside(trace, "vllm/v1/worker/gpu/spec_decode/eagle/speculator.py(1): propose"):
        trace.launch([(GEMM, 2000)])
        trace.frame(logits, [(GEMM, 1000)], graph=False)


def test_the_targets_logits_are_verify_and_the_drafters_are_draft(report_of):
    report = report_of(v2_step)
    assert (phases_ms(report), report["estimated"]) == (pytest.approx([3, 9, 0.2, 0.5]), {})


def test_launch_order_divides_the_same_step_alike(report_of):
    def without_frames(trace):
        v2_step(trace)
        trace.events = [event for event in trace.events if event["cat"] != "python_function"]

    report = report_of(without_frames)
    assert phases_ms(report) == pytest.approx([3, 9, 0.2, 0.5])
    assert estimated_parts(report) == {"draft", "verify", "sample", "host"}


def test_a_plain_step_has_no_drafting(report_of):
    def step(trace):
        trace.phase("execute_context_0(0)_generation_2(2)", [(GEMM, 8000)])
        trace.frame(f"{V1}: _sample", [(ARGMAX, 100)], graph=False)

    assert phases_ms(report_of(step)) == pytest.approx([0, 8, 0.1, 0.5])


def test_a_drafter_that_launches_nothing_and_is_not_marked_is_not_measured(report_of):
    def step(trace):
        trace.phase(STEP, [(GEMM, 8000)])
        trace.launch([(REJECTION, 100), (ARGMAX, 10)], graph=False)

    assert phases_ms(report_of(step)) == [None, 8, 0.1, None]


def test_a_lookup_on_the_host_counts_while_the_gpu_waits_for_it(report_of):
    def step(trace):
        trace.host_us = trace.device_us - 10
        trace.phase(STEP, [(GEMM, 8000)])
        trace.frame(f"{V1}: _sample", [(REJECTION, 100)], graph=False)
        with inside(trace, f"{V1}: propose_draft_token_ids"):
            trace.host_us = trace.device_us = trace.device_us + 700

    assert phases_ms(report_of(step)) == pytest.approx([0.7, 8, 0.1, 0.5])


def sglang_step(trace, verify_us=8000, span=None):
    with inside(trace, "sglang/srt/managers/scheduler.py(1): run_batch"):
        trace.frame(f"{EAGLE}: draft", [(GEMM, 2000)])
        with inside(trace, f"{EAGLE}: verify"):
            with inside(trace, TARGET):
                trace.phase(span or "unmarked", [(GEMM, verify_us)])
            trace.frame(
                "sglang/srt/speculative/eagle_info.py(1): verify", [(TREE, 200)], graph=False
            )
        with inside(trace, f"{EAGLE}: forward_draft_extend_after_decode"):
            trace.phase("step[DECODE bs=2]" if span else "unmarked", [(GEMM, 1000)])


def test_sglangs_frames_beside_its_spans(report_of):
    report = report_of(lambda trace: sglang_step(trace, span="step[TARGET_VERIFY bs=2]"))

    assert (report["steps"], report["batch"], report["estimated"]) == (6, 2, {})
    assert phases_ms(report) == pytest.approx([3, 8, 0.2, 0.5])


def test_frames_alone_do_not_tell_the_batch_or_which_steps_decode(report_of, tmp_path):
    trace = Trace()
    sglang_step(trace, verify_us=90_000)  # a prompt
    report = report_of(sglang_step, trace=trace)

    assert (report["engine"]["name"], report["steps"], report["timed_steps"]) == ("sglang", 7, 5)
    assert phases_ms(report) == pytest.approx([3, 8, 0.2, 0.5])
    assert (report["batch"], report["by_load"], report["prefill_share"]) == (None, [], None)
    assert "seem to decode" in report["estimated"]["step_ms"]
    compared = in_process.run("compare", tmp_path / "trace.json", trace.save(tmp_path / "b.json"))
    assert "their loads may differ" in " ".join(compared.stdout.split())


@pytest.mark.parametrize(
    ("category", "name", "batch"),
    [
        ("python_function", f"{V1}: execute_model", None),
        ("python_function", f"{V2}: execute_model", None),
        ("user_annotation", "execute_new_0_cached_3", 3),
    ],
)
def test_vllms_steps_without_their_usual_span(report_of, category, name, batch):
    def step(trace):
        with inside(trace, name, category):
            trace.launch([(GEMM, 8000)])
            trace.frame(f"{V1}: _sample", [(REJECTION, 100)], graph=False)
            trace.frame(f"{V1}: propose_draft_token_ids", [(GEMM, 3000)])

    report = report_of(step)
    assert (phases_ms(report), report["batch"]) == (pytest.approx([3, 8, 0.1, 0.5]), batch)
    assert "step_ms" in report["estimated"]


@pytest.mark.parametrize("verify_span", ["step[TARGET_VERIFY bs=2]", "unmarked"])
def test_sglang_drafts_at_both_ends_of_a_step(report_of, verify_span):
    def step(trace):
        with inside(trace, "scheduler.run_batch", "user_annotation"):
            trace.launch([(GEMM, 2000)])
            trace.phase(verify_span, [(GEMM, 8000)])
            trace.launch([(TREE, 200)], graph=False)
            trace.phase("step[DRAFT_EXTEND bs=2]", [(GEMM, 1000)])

    report = report_of(step)
    assert report["step_ms"] == pytest.approx(11.7)
    assert phases_ms(report) == pytest.approx([3, 8, 0.2, 0.5])
    assert "draft" in estimated_parts(report)


def test_a_step_without_phases_is_still_timed(report_of):
    report = report_of(lambda trace: trace.phase("scheduler.run_batch", [(GEMM, 8000)]))
    assert (report["step_ms"], phases_ms(report)) == (8.5, [None] * 4)


@pytest.mark.parametrize(("target_us", "step_ms"), [([8000], 10.7), ([3000, 3000, 2000], None)])
def test_with_no_marks_only_a_target_in_one_graph_is_found(report_of, target_us, step_ms):
    def step(trace):
        for piece_us in target_us:
            trace.launch([(GEMM, piece_us)])
        trace.launch([(REJECTION, 200)], graph=False)
        trace.launch([(GEMM, 1000)])
        trace.launch([(GEMM, 1000)])

    report = report_of(step)
    assert report["step_ms"] == step_ms
    assert phases_ms(report) == (pytest.approx([2, 8, 0.2, 0.5]) if step_ms else [None] * 4)
    assert ("step_ms" in report["estimated"]) is bool(step_ms)
