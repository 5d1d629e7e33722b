"""The traces that were once misread, and others of their kinds."""

import pytest

from tests.support import in_process
from tests.support.paths import CASES
from tests.support.traces import report_on

ONE_SHOT = CASES / "inputs/trace_pcie_oneshot.json"
PYTHON_STACK = CASES / "inputs/trace_draft_in_python_stack.json"


def changed(path, tmp_path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / path.name).write_text(text)
    return tmp_path / path.name


@pytest.mark.parametrize(
    "name",
    [
        None,
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(RankData*)",
        "void pcie_allreduce::pcie_allreduce_kernel<__nv_bfloat16, 2>(P)",
        "kernel_cutlass_kernel_b12xcommpcie_twoshot_cute_TwoshotLaunch",
        "void flashinfer::pcie_ipc::ipc_tp2_remote_push_kernel<half>(P)",
        "one_shot_all_reduce_kernel",
    ],
)
def test_an_all_reduce_that_is_not_nccls(tmp_path, name):
    own = "kernel_cutlass_kernel_b12xcommpcie_oneshot_cute_OneshotLaunch"
    report = report_on(changed(ONE_SHOT, tmp_path, {own: name or own}))

    assert report["collectives"]["all_reduce"]["calls"] == 96
    assert report["budget_ms"]["transfer"] == pytest.approx(7.6)
    assert report["transfer_is_upper_bound"] is True


RUNNER = "vllm/v1/worker/gpu_model_runner.py"
SAMPLE, DRAFT = f"{RUNNER}(30): _sample", f"{RUNNER}(50): propose_draft_token_ids"
V2 = "vllm/v1/worker/gpu"


@pytest.mark.parametrize(
    ("replacements", "is_estimate"),
    [
        ({}, False),
        ({RUNNER: f"/opt/venv (2)/lib/{RUNNER}", "(50)": "(4913)"}, False),
        ({RUNNER: "gpu_model_runner.py"}, False),
        ({DRAFT: "vllm/v1/spec_decode/eagle.py(237): propose"}, False),
        (
            {
                SAMPLE: f"{V2}/model_runner.py(9): sample",
                DRAFT: f"{V2}/model_runner.py(7): propose_draft",
            },
            False,
        ),
        ({DRAFT: f"{V2}/spec_decode/dflash/speculator.py(1): propose"}, False),
        ({DRAFT: "a_fork.py(1): guess"}, True),
        ({"python_function": "left_out"}, True),
        ({"python_function": "left_out", "rejection_greedy": "other"}, True),
    ],
)
def test_drafting_that_no_span_marks(tmp_path, replacements, is_estimate):
    report = report_on(changed(PYTHON_STACK, tmp_path, replacements))

    parts_ms = [report["budget_ms"][part] for part in ("draft", "verify", "sample")]
    assert [report["step_ms"], *parts_ms] == pytest.approx([20, 10.5, 9, 0.2])
    assert ("budget_ms.draft" in report["estimated"]) is is_estimate
    assert ("Estimated from the order" in report["text"]) is is_estimate
    assert not {"step_ms", "budget_ms.verify"} & set(report["estimated"])


def test_an_nsight_export_of_one_kernel():
    export = CASES / "inputs/nsys_export.sqlite"
    total = report_on(export)["collectives"]["all_reduce"]

    assert (total["calls"], total["total_ms"]) == (1, 0.03)
    assert "1 call, 0.030 ms" in in_process.run("report", export).stdout
