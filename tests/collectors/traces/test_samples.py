"""Real GPU traces from TraceLens, HolisticTraceAnalysis and PARAM, which are kept elsewhere."""

import csv
import gzip
import json

import pytest

from specprof.analysis.measure.gpu_work.unknown_collectives import suspected_collectives
from specprof.session.sources import opened
from tests.support import in_process
from tests.support.nsight import Export
from tests.support.paths import SHARED
from tests.support.traces import report_on

FOLDERS = [SHARED / "data/gpu-traces", SHARED / "gpu-traces"]
TRACES = next((folder for folder in FOLDERS if folder.is_dir()), FOLDERS[0])
pytestmark = [
    pytest.mark.skipif(
        not TRACES.is_dir(), reason=f"the real GPU traces are not in {TRACES}; set SPECPROF_SHARED"
    ),
    pytest.mark.slow,
]


def read(name):
    report = report_on(TRACES / name)
    return report, report["kernels"]["ranks"][0]


def test_most_of_rank_0s_all_reduce_time_is_waiting():
    report, first = read("param_dlrm_8rank_v100.tar.gz")
    ranks = report["kernels"]["ranks"]

    assert [sum(c["calls"] for c in r["collectives"].values()) for r in ranks] == [8] * 8
    assert first["collectives"]["all_reduce"]["total_ms"] == 1.799
    assert report["collectives"]["all_reduce"] == {
        "calls": 3,
        "total_ms": 1.325875,
        "transfer_ms": 0.175,
        "transfer_is_upper_bound": False,
    }
    calls = [call for call in report["kernels"]["longest_calls"] if call["op"] == "all_reduce"]
    spreads = ("start_spread_ms", "end_spread_ms")
    rows_ms = [[*call["ms_by_rank"].values(), *map(call.get, spreads)] for call in calls]
    assert [[round(ms * 1000) for ms in row] for row in rows_ms] == [
        [952, 922, 915, 879, 69, 79, 920, 803, 885, 7],
        [601, 601, 572, 602, 70, 20, 602, 468, 584, 5],
        [246, 307, 198, 291, 95, 96, 213, 86, 223, 5],
    ]
    assert (report["steps"], report["step_ms"], report["counts"]["accepted"]) == (0, None, None)


def test_nccls_kernels_would_be_found_without_their_names():
    with opened([TRACES / "param_dlrm_8rank_v100.tar.gz"]) as recording:
        assert suspected_collectives(recording) == []
        kernels = recording.kernels
        kernels.loc[kernels["kernel_class"] == "collective", "kernel_class"] = "other"
        names, recording.traced_calls = recording.traced_calls["name"], recording.traced_calls[:0]
        assert set(suspected_collectives(recording)) == set(names)


def test_all_reduces_that_are_not_nccl():
    report, rank = read("tracelens_vllm_tp8_b200_eager.json.gz")

    assert (rank["kernels"], rank["graph_launches"], report["steps"]) == (768, 0, 1)
    ((name, calls),) = rank["collectives"]["all_reduce"]["by_kernel"].items()
    assert ("multimem_all_reduce_kernel" in name, calls) == (True, 73)
    totals = {op: (c["calls"], c["total_ms"]) for op, c in report["collectives"].items()}
    assert totals == {"all_reduce": (73, 2.119548), "all_gather": (1, 0.021953)}
    assert report["transfer_is_upper_bound"] is True
    assert report["kernels"]["by_class"]["step_kind"] == "prefill"


def test_message_sizes_that_torch_states():
    report, _ = read("hta_nccl_allreduce_a100.json.gz")

    totals = {op: (c["calls"], c["total_ms"]) for op, c in report["collectives"].items()}
    assert totals == {"all_reduce": (15, 46.762159), "broadcast": (6, 0.114334)}
    longest = report["kernels"]["longest_calls"][0]
    assert (longest["op"], longest["bytes"]) == ("all_reduce", 2_049_000 * 4)


def test_graphs_beside_send_and_receive():
    report, rank = read("hta_cudagraph_nccl_a100.json.gz")

    assert [rank[f"graph_{n}"] for n in ("launches", "kernels", "kernel_ms")] == [70, 135, 105.115]
    sent = rank["collectives"]["send_recv"]
    assert (sent["calls"], sent["total_ms"], sent["in_graphs"]) == (80, 190.345, 0)
    assert list(report["collectives"]) == ["send_recv"]


@pytest.mark.parametrize(
    ("name", "engine", "kind", "launches", "in_graphs", "kernels"),
    [
        ("tracelens_vllm_decode_fullgraph", "vllm", "decode", 1, 421, 425),
        ("tracelens_vllm_piecewise", "vllm", "mixed", 25, 361, 413),
        ("tracelens_sglang_decode_graph", "sglang", "decode", 1, 544, 555),
    ],
)
def test_graph_replays_own_their_kernels(name, engine, kind, launches, in_graphs, kernels):
    report, rank = read(f"{name}.json.gz")

    assert (report["engine"]["name"], report["kernels"]["by_class"]["step_kind"]) == (engine, kind)
    counts = [rank[key] for key in ("graph_launches", "graph_kernels", "kernels")]
    assert counts == [launches, in_graphs, kernels]
    with (TRACES / "expected" / f"{name}.gpu_timeline.csv").open() as file:
        expected = {row["type"]: float(row["time ms"]) for row in csv.DictReader(file)}
    # Those were added up in floats, which at these timestamps are a nanosecond apart.
    assert rank["busy_ms"] == pytest.approx(expected["busy_time"], abs=2e-5)
    assert rank["total_ms"] == pytest.approx(expected["total_time"], abs=2e-6)


DRAFTING, PLAIN = (TRACES / f"vllm_h100_{name}.json.gz" for name in ("draft_k4", "plain"))


def test_two_steps_on_an_h100_give_a_budget_and_a_break_even():
    report = json.loads(in_process.run("report", DRAFTING, "--baseline", PLAIN, "--json").stdout)

    times_ms = [report["step_ms"], report["phase_ms"]["verify"], report["phase_ms"]["draft"]]
    assert times_ms == pytest.approx([36.12, 25.59, 9.82], abs=0.01)
    assert report["baseline"]["step_ms"] == pytest.approx(23.95, abs=0.01)
    assert report["break_even"] == pytest.approx(36.12 / 23.95, abs=0.001)
    assert report["estimated"] == {}


@pytest.mark.parametrize("whole_graphs", [False, True])
@pytest.mark.parametrize("has_ranges", [False, True])
def test_launch_order_finds_what_the_python_frames_show(tmp_path, whole_graphs, has_ranges):
    events = [
        e
        for e in json.loads(gzip.decompress(DRAFTING.read_bytes()))["traceEvents"]
        if e["ph"] == "X"
    ]
    events = [e for e in events if has_ranges or e["cat"] != "user_annotation"]
    report = report_on(Export(tmp_path / "a").add(events, whole_graphs=whole_graphs).save())

    # Without a range, a step begins at the target's graph, and so after preparing the inputs.
    assert report["step_ms"] == pytest.approx(36.12 if has_ranges else 35.92, abs=0.01)
    assert report["phase_ms"]["draft"] == pytest.approx(9.82, rel=0.005)
    assert report["phase_ms"]["verify"] == pytest.approx(25.59 if has_ranges else 23.8, rel=0.005)
    assert "order" in report["estimated"]["budget_ms.draft"]
