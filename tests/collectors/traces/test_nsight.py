"""The SQLite export of Nsight Systems as a SOURCE."""

import json
import lzma

import pytest

from specprof.collectors.traces.nsight import database, events
from specprof.collectors.traces.nsight.database import is_export
from specprof.errors import SpecprofError
from tests.support import cli, in_process
from tests.support.nsight import CALLS, GRAPHS, KERNELS, REAL_EXPORT, SMALL_SCHEMA, Export
from tests.support.recordings import Step, write_recording
from tests.support.traces import GEMM, NCCL, Model, Trace, report_on, sglang_trace

BUDGET_MS = {
    "draft": 2,
    "verify": 8.4,
    "transfer": 16,
    "rank_wait": 0.4,
    "sample": None,
    "host": None,
}


def ranks(steps=4, **model):
    return [sglang_trace(Model(skew_us=200, **model), rank, 2, steps) for rank in range(2)]


def both(path, schema=None, traces=None, **options):
    export = Export(path, schema)
    for rank, trace in enumerate(traces or ranks()):
        export.add(trace.events, pid=100 + rank, device=rank, **options)
    return export


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report #1?.sqlite"


def test_a_real_export_of_nvtx_ranges():
    report = report_on(REAL_EXPORT)

    assert (report["engine"]["name"], report["engine"]["ranks"]) == ("vllm", 2)
    assert (report["steps"], report["batch"], report["budget_ms"]["transfer"]) == (6, 2, None)
    # Its program slept for 4, 10 and 1 ms.
    parts_ms = [report["budget_ms"][part] for part in ("draft", "verify", "sample")]
    assert parts_ms == pytest.approx([4, 10, 1], abs=0.1)


@pytest.mark.parametrize(
    ("schema", "registered"), [(None, False), (None, True), (SMALL_SCHEMA, False)]
)
def test_it_gives_what_torchs_traces_of_the_same_run_give(file, schema, registered, monkeypatch):
    monkeypatch.setattr(database, "ROWS_AT_ONCE", 7)
    report = report_on(both(file, schema, registered=registered).save())
    expected = report_on(*(t.save(file.with_name(f"{n}.json")) for n, t in enumerate(ranks())))

    assert report["budget_ms"] == pytest.approx(BUDGET_MS)
    for key in ("engine", "steps", "step_ms", "collectives", "kernels", "bounds"):
        assert report[key] == expected[key]


def test_a_file_for_each_rank_or_their_folder(tmp_path):
    paths = [
        Export(tmp_path / f"worker_{900 + n}").add(t.events).save() for n, t in enumerate(ranks())
    ]
    (tmp_path / "worker_900.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")

    for report in (report_on(*paths), report_on(tmp_path)):
        assert (report["engine"]["ranks"], report["budget_ms"]) == (2, pytest.approx(BUDGET_MS))


def test_names_that_show_a_missing_rank_make_transfer_a_bound(tmp_path):
    paths = [Export(tmp_path / f"rank{2 * n}").add(t.events).save() for n, t in enumerate(ranks())]
    report = report_on(*paths)
    assert (report["engine"]["ranks"], report["transfer_is_upper_bound"]) == (3, True)


def test_one_process_with_a_thread_for_each_gpu(file):
    export = Export(file)
    for rank, trace in enumerate(ranks()):
        for event in trace.events:
            event["ts"] += rank / 10
            event["args"]["correlation"] = event["args"].get("correlation", 0) + 1000 * rank
        export.add(trace.events, device=rank, tid=200 + rank)
    report = report_on(export.save())
    assert (report["steps"], report["budget_ms"]) == (4, pytest.approx(BUDGET_MS))


def test_a_front_end_that_touches_a_gpu_is_no_rank(file):
    front_end = Trace()
    front_end.launch([(GEMM, 5)], graph=False)
    report = report_on(both(file).add(front_end.events, pid=7).save())

    assert (report["engine"]["ranks"], report["budget_ms"]) == (2, pytest.approx(BUDGET_MS))
    assert "left out: 1." in report["text"]


@pytest.mark.parametrize("rank_count", [1, 2])
def test_all_reduces_inside_whole_graphs_are_not_measured(file, rank_count):
    traces = ranks(steps=30)[:rank_count]
    for trace in traces:
        trace.launch([(NCCL, 50)], graph=False)
    report = report_on(both(file, traces=traces, whole_graphs=True).save())

    assert (report["step_ms"], report["phase_ms"]["verify"]) == pytest.approx((28.8, 24.8))
    assert report["collectives"] is report["phase_ms"]["all_reduce"] is None
    assert report["budget_ms"]["transfer"] is report["what_if"]["interconnect"] is None
    assert "--cuda-graph-trace=node" in report["not_measured"]["collectives"]
    assert "--cuda-graph-trace=node" in report["verdict"]["answer"]["action"]
    rank = report["kernels"]["ranks"][0]
    assert (rank["graph_launches"], rank["graph_kernels"], rank["collectives"]) == (60, None, {})
    assert (report["kernels"]["by_class"], report["suspected_collectives"]) == (None, [])


def test_graphs_that_were_not_traced_at_all(file):
    report = report_on(both(file, whole_graphs=True).save(f"DROP TABLE {GRAPHS}"))
    assert (report["step_ms"], report["collectives"]) == (None, None)
    assert "--cuda-graph-trace=node" in report["text"]


def test_without_the_calls_there_are_totals_and_no_times_of_steps(file):
    report = report_on(both(file).save(f"DROP TABLE {CALLS}"))

    assert (report["collectives"]["all_reduce"]["calls"], report["step_ms"]) == (16, None)
    assert report["kernels"]["ranks"][0]["collectives"]["all_reduce"]["in_graphs"] == 16
    assert "CUDA calls" in report["not_measured"]["step_ms"]


def test_without_nvtx_it_says_how_to_get_steps(file):
    report = report_on(both(file).save("DROP TABLE NVTX_EVENTS"))

    assert (report["steps"], report["collectives"]["all_reduce"]["transfer_ms"]) == (0, 64)
    assert "SGLANG_ENABLE_NVTX_FORWARD=1" in report["text"]
    refusal = in_process.run("compare", file, REAL_EXPORT).stderr
    assert "A has no step to compare: the traces mark no step" in refusal


@pytest.mark.parametrize(
    ("names", "engine", "batch"),
    [
        (
            ["gpu_model_runner: draft", "gpu_model_runner: forward", "gpu_model_runner: sample"],
            "vllm",
            None,
        ),
        (
            [
                "prepare_draft_tokens",
                "[Executor] _forward_step 7: 0 ctx reqs, 3 gen reqs",
                "_sample_async",
            ],
            "tensorrt_llm",
            3,
        ),
        (
            [
                "prepare_draft_tokens",
                "[Executor] _forward_step 7: 0 ctx reqs, 0 ctx tokens, 3 gen reqs",
                "_sample_async",
            ],
            "tensorrt_llm",
            3,
        ),
    ],
)
def test_the_engines_own_ranges(file, names, engine, batch):
    trace = Trace()
    for _ in range(5):
        Model(all_reduce=GEMM).run(trace, "unmarked", names)
    report = report_on(Export(file).add(trace.events, registered=True).save())

    assert (report["engine"]["name"], report["batch"]) == (engine, batch)
    assert list(report["budget_ms"].values()) == pytest.approx([2, 24, 0, 0, 0.5, 1.5])


def test_times_before_the_sessions_start_count_and_unsound_ones_do_not(file):
    tables = (KERNELS, CALLS, "NVTX_EVENTS")
    earlier = [f"UPDATE {t} SET start = start - 2e12, end = end - 2e12" for t in tables]
    unsound = [
        f"INSERT INTO {KERNELS} (start, end) "
        "VALUES (0, 0), ('soon', 5), (9, 1), (1, NULL), (1, 9e99)",
        "INSERT INTO NVTX_EVENTS (start, text) VALUES (1, 'step[DECODE bs=1]'), (2, x'ff00')",
    ]
    report = report_on(both(file, SMALL_SCHEMA).save(*earlier, *unsound))

    assert (report["steps"], report["budget_ms"]) == (4, pytest.approx(BUDGET_MS))
    assert "left out: 5." in report["text"]


def test_the_file_and_its_folder_stay_as_they_are(file):
    both(file).save("PRAGMA user_version = 0")
    content = bytearray(file.read_bytes())
    content[18:20] = b"\2\2"  # as in a file with a write-ahead log, for which SQLite makes others
    file.write_bytes(content)
    changed_ns = file.parent.stat().st_mtime_ns

    assert report_on(file)["steps"] == 4
    assert (file.read_bytes(), file.parent.stat().st_mtime_ns) == (content, changed_ns)


@pytest.mark.parametrize("damage", [lambda b: b[:-9000], lambda b: b[:-9000] + b"\xff" * 9000])
def test_a_damaged_export_is_named_as_one(file, damage):
    file.write_bytes(damage(both(file, traces=ranks(40)).save().read_bytes()))
    with pytest.raises(
        SpecprofError, match="export of Nsight Systems that is cut short or damaged"
    ):
        report_on(file)


@pytest.mark.parametrize(
    "changes",
    [
        ["DELETE FROM NVTX_EVENTS"],
        ["CREATE TABLE TARGET_INFO_GPU (id)", "INSERT INTO TARGET_INFO_GPU VALUES (0)"],
        [
            f"CREATE VIEW {GRAPHS} AS "
            "WITH r(end) AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT * FROM r",
            "DELETE FROM NVTX_EVENTS",
        ],
    ],
)
def test_an_export_without_kernels_says_how_to_profile(file, changes):
    both(file, SMALL_SCHEMA).save(f"DROP TABLE {KERNELS}", f"DROP TABLE {CALLS}", *changes)
    with pytest.raises(SpecprofError, match=r"holds no CUDA kernel.*--trace=cuda,nvtx"):
        report_on(file)


def test_an_export_of_too_many_kernels_is_refused(file, monkeypatch):
    monkeypatch.setattr(events, "MOST_KERNELS", 10)
    with pytest.raises(SpecprofError, match=r"has over 10 kernels.*--times"):
        report_on(both(file).save())


def test_it_is_told_from_a_recording_and_not_mixed_with_one(file, path):
    write_recording(path, [Step()])
    assert (is_export(both(file).save()), is_export(path)) == (True, False)
    with pytest.raises(SpecprofError, match="is not an export of Nsight Systems"):
        report_on(file, path)


def test_compare_and_export(tmp_path):
    slow = both(tmp_path / "slow").save()
    fast = both(tmp_path / "fast", traces=ranks(transfer_us=400)).save()
    compared = json.loads(in_process.run("compare", slow, fast, "--json").stdout)
    assert compared["like_load"]["ratio"] == pytest.approx(2)
    assert compared["parts"]["verify"]["effect"] == pytest.approx(-14.4)

    in_process.run("export", slow, "-o", tmp_path / "out.json")
    exported = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert sorted(e["pid"] for e in exported if e["name"] == NCCL) == [0] * 16 + [1] * 16


@pytest.mark.process
def test_it_can_be_piped(file):
    with both(file).save().open("rb") as piped:
        assert json.loads(cli.run("report", "-", "--json", stdin=piped).stdout)["steps"] == 4


def test_it_can_be_compressed(file):
    file.write_bytes(lzma.compress(both(file).save().read_bytes()))
    assert report_on(file)["steps"] == 4
