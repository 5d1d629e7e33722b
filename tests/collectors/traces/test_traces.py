"""torch profiler traces as a SOURCE."""

import gzip
import io
import json
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors.engines.outline import Span
from specprof.collectors.traces import profile, stream
from specprof.collectors.traces.burst import BurstStep, burst_outline, read_burst
from specprof.collectors.user_files import UserFile
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.records import TABLES, Op, Phase
from specprof.session.sources import opened
from tests.support import cli
from tests.support.recordings import Step, write_recording
from tests.support.toy import SERVERS
from tests.support.traces import GEMM, NCCL, Model, Trace, report_on, sglang_trace

SKEWED = Model(skew_us=200)


def saved(folder, *traces):
    return [trace.save(folder / f"{n}.json.gz") for n, trace in enumerate(traces)]


@pytest.fixture
def pair(tmp_path):
    return saved(tmp_path, *(sglang_trace(SKEWED, rank, 2, 4) for rank in range(2)))


def test_steps_are_timed_on_the_device_and_counts_are_absent(pair):
    report = report_on(*pair)

    assert (report["engine"]["name"], report["steps"], report["timed_steps"]) == ("sglang", 4, 3)
    assert report["step_ms"] == pytest.approx(28.8)
    assert report["budget_ms"] == pytest.approx(
        {"draft": 2, "verify": 8.4, "transfer": 16, "rank_wait": 0.4, "sample": None, "host": None}
    )
    assert report["collectives"]["all_reduce"] == pytest.approx(
        {"calls": 16, "total_ms": 65.6, "transfer_ms": 64, "transfer_is_upper_bound": False}
    )
    assert set(report["counts"].values()) == {None}
    assert report["tokens_per_s"] is report["what_if"]["interconnect"]["tokens_per_s"] is None
    assert "specprof attach" in report["not_measured"]["tokens_per_s"]
    assert "speculation is off" not in report["text"].lower()


def test_a_missing_rank_makes_transfer_an_upper_bound(tmp_path):
    report = report_on(*saved(tmp_path, sglang_trace(SKEWED, 0, 2, 30)))

    assert report["transfer_is_upper_bound"] is True
    assert "≤ 16.80 ms" in report["text"]
    assert (report["phase_ms"]["all_reduce"], report["budget_ms"]["rank_wait"]) == (16.8, None)
    assert report["verdict"]["limit"] == "unknown"


def test_a_rank_that_began_a_step_late_is_lined_up(tmp_path):
    report = report_on(
        *saved(tmp_path, sglang_trace(SKEWED, 0, 2, 4), sglang_trace(SKEWED, 1, 2, 4, skipped=1))
    )
    assert (report["steps"], report["budget_ms"]["transfer"]) == (3, 16)
    with opened([tmp_path]) as recording:
        starts_ns = recording.rank_steps.groupby("step")["start_ns"].nunique()
    assert starts_ns.tolist() == [1, 1, 1]
    assert report["collectives"]["all_reduce"]["transfer_is_upper_bound"]


def test_idle_time_before_a_prefill_is_in_no_step(tmp_path):
    trace = Trace()
    for name in ("0(0)_generation_1(4)", "0(0)_generation_1(4)", "1(9)_generation_0(0)"):
        if name.startswith("1"):
            trace.host_us, trace.device_us = trace.host_us + 10**6, trace.device_us + 10**6
        trace.phase(f"execute_context_{name}", [(GEMM, 1000)])
    report = report_on(*saved(tmp_path, trace))

    assert (report["steps"], report["timed_steps"], report["step_ms"]) == (3, 1, 1)
    assert report["prefill_share"] == 0.5


def test_where_spans_overlap_the_later_one_has_the_time():
    times = [(0, 10, "draft"), (2, 4, "draft"), (8, 20, "verify"), (12, 14, "sample")]
    times += [(20, 30, "verify"), (25, 25, "sample")]
    spans = [Span(start, end, f"specprof {phase}", 1) for start, end, phase in times]

    assert [(start, end, p.name.lower()) for start, end, p in burst_outline(spans).stretches] == [
        (0, 8, "draft"),
        (8, 12, "verify"),
        (12, 14, "sample"),
        (14, 20, "verify"),
        (20, 30, "verify"),
    ]


def test_pipeline_stages_are_not_matched_with_each_other(tmp_path):
    traces = [Trace(rank, 4) for rank in range(4)]
    for rank, trace in enumerate(traces):
        trace.device_us += 5000 * (rank // 2)
        kernels = [(NCCL, 1000 if rank < 2 else 100), ("ncclDevKernel_SendRecv", 10)]
        trace.phase("step[DECODE bs=1]", kernels)
    assert report_on(*saved(tmp_path, *traces))["collectives"]["all_reduce"]["transfer_ms"] == 0.55


def test_stated_groups_are_matched_apart(tmp_path):
    traces = [Trace(rank, 4) for rank in range(4)]
    for rank, trace in enumerate(traces):
        stated = {"Collective name": "allreduce", "Process Group Ranks": str(rank // 2)}
        trace.launch([("ncclDevKernel_Generic", 100 * (rank + 1))], **stated, **{"Group size": 2})
    total = report_on(*saved(tmp_path, *traces))["collectives"]["all_reduce"]
    assert (total["transfer_ms"], total["transfer_is_upper_bound"]) == (0.2, False)


def test_the_pieces_of_a_copy_engine_all_reduce_are_one_call(tmp_path):
    pieces = [(f"pcie_ipc::ce_{name}_kernel", 10) for name in ("publish_flag", "wait_flag", "add")]
    trace = Trace(0, 2)
    trace.launch([*pieces, (GEMM, 50)] * 2, gap_us=5)
    total = report_on(*saved(tmp_path, trace))["collectives"]["all_reduce"]
    assert (total["calls"], total["total_ms"]) == (2, 0.08)


def test_figures_cover_the_kernels_that_are_not_kept(pair, monkeypatch):
    whole = report_on(*pair)
    monkeypatch.setattr(profile, "KEPT_KERNELS", 10)
    shortened = report_on(*pair)

    assert shortened["kernels"] == whole["kernels"]
    assert "only the first kernels" in shortened["text"]


@pytest.mark.lengthy
def test_a_folder_an_archive_and_plain_files_read_alike(pair, tmp_path):
    expected = report_on(*pair)
    (tmp_path / "profiler_out.txt").write_text("[2026-01-01] a table")
    Trace().save(tmp_path / "front_end.json")
    assert report_on(tmp_path) == expected

    (tmp_path / "more").mkdir()
    with tarfile.open(tmp_path / "more/traces", "w:gz") as archive:
        for path in pair:
            archive.add(path, f"../{path.name}")
    assert report_on(tmp_path / "more/traces") == expected

    for path in pair:  # rewritten by another tool, and saved by a Windows editor
        content = json.loads(gzip.decompress(path.read_bytes()), parse_int=float)
        content = dict(reversed(content.items()))
        path.write_text(json.dumps(content, indent=1), "utf-8-sig", newline="\r\n")
    assert report_on(*pair) == expected


@pytest.mark.process
def test_standard_input_takes_a_trace_and_export_merges_the_ranks(pair, tmp_path):
    output = tmp_path / "merged.json"
    with pair[0].open("rb") as piped:
        result = cli.run("export", "-", pair[1], "-o", output, stdin=piped)
    assert result.returncode == 0, result.stderr

    events = json.loads(output.read_text())["traceEvents"]
    for name, count in [("step", 4), ("verify", 4), (NCCL, 16)]:
        assert sorted(e["pid"] for e in events if e["name"] == name) == [0] * count + [1] * count
    assert {e["args"]["accepted"] for e in events if e["name"] == "step"} == {None}
    with pytest.raises(SpecprofError, match="that `specprof export` wrote"):
        report_on(output)


@pytest.mark.process
def test_standard_input_takes_a_recording(path):
    with write_recording(path, [Step()] * 3).open("rb") as piped:
        assert json.loads(cli.run("report", "-", "--json", stdin=piped).stdout)["steps"] == 3


WHOLE = sglang_trace(SKEWED, 1, 2, 4).text().encode()
LAUNCHES_ONLY = WHOLE.replace(b'"kernel"', b'"gone"')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(content, message, id=message)
        for content, message in [
            (b"", "is empty"),
            (WHOLE[:-200], "is cut short"),
            (gzip.compress(WHOLE)[:-200], "is cut short"),
            (gzip.compress(WHOLE)[:-8] + bytes(8), "does not decompress"),
            (WHOLE + WHOLE, "is not valid JSON"),
            (b'{"traceEvents": [{"ts": ' + b"9" * 5000 + b"}]}", "hundreds of digits"),
            (b'{"traceEvents": [{"ts": 1e99999999999999999999}]}', "is not valid JSON"),
            (b"a log line", "is not a torch profiler trace"),
            (b'{"a": 1}', "holds no kernel"),
            (b'{"traceEvents": ' + b"[" * 100_000, "is nested over 32 levels"),
            (gzip.compress(b'{"traceEvents": ["' + b"x" * 2**24, 1), "without an event's end"),
            (LAUNCHES_ONLY, "has no kernels"),
            (WHOLE.replace(b'"pid": 1', b'"pid": 2', 3), "merges several processes"),
            (WHOLE.replace(b'"rank": 1', b'"rank": 0'), "are both of rank 0"),
            (WHOLE.replace(b"distributedInfo", b"other"), "do not say their ranks"),
            (WHOLE.replace(b'"world_size": 2', b'"world_size": 4'), "world sizes differ"),
            (WHOLE.replace(b'"ts": 1', b'"ts": 2'), "were taken 1,000 s apart"),
        ]
    ],
)
def test_a_bad_trace_is_named_with_its_fault(pair, content, message):
    pair[1].write_bytes(content)
    with pytest.raises(SpecprofError, match=message) as error:
        report_on(*pair)
    assert str(pair[1]) in str(error.value)


def test_a_recording_is_not_mixed_with_traces(pair, path):
    write_recording(path, [Step()])
    with pytest.raises(SpecprofError, match="is a recording"):
        report_on(*pair, path)


def test_malformed_events_are_counted_and_names_cannot_steer_a_terminal(tmp_path):
    trace = sglang_trace(replace(SKEWED, all_reduce="all_reduce\x1b[2J" + "x" * 10**5), 0, 2, 1)
    trace.add("kernel", GEMM, "soon", 1)
    trace.add("kernel", GEMM, 1, -1)
    trace.add("kernel", GEMM, trace.device_us, 1, correlation=999)
    report = report_on(*saved(tmp_path, trace))

    (name,) = report["kernels"]["ranks"][0]["collectives"]["all_reduce"]["by_kernel"]
    assert name == "all_reduce [2J".ljust(400, "x")
    assert "left out: 2." in report["text"]
    assert "lack their launches: 1." in report["text"]


@given(st.text('"\\[]{}é', max_size=30), st.integers(1, 9))
def test_brackets_and_escapes_in_strings_are_not_nesting(name, chunk_bytes):
    events = [{"name": name * 9, "args": {name: [name]}}] * 2
    text = json.dumps({"traceEvents": events}, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "CHUNK_CHARACTERS", chunk_bytes)
        patch.setattr(stream, "DEEPEST_NESTING", 5)
        assert list(stream.EventStream(UserFile(io.BytesIO(text.encode()), "t"))) == events


@pytest.mark.slow
def test_real_traces_of_two_gloo_ranks(tmp_path):
    subprocess.run([sys.executable, SERVERS / "gloo_trace.py", tmp_path], check=True, timeout=300)

    report = report_on(tmp_path)
    assert (report["engine"]["device"], report["steps"], report["timed_steps"]) == ("cpu", 4, 3)
    all_reduce = report["collectives"]["all_reduce"]
    assert (all_reduce["calls"], report["collectives"]["all_gather"]["calls"]) == (28, 4)
    assert 0 < all_reduce["transfer_ms"] < all_reduce["total_ms"]
    assert report["kernels"]["ranks"][0]["kernels"] is None

    traces = {
        n: io.BytesIO(gzip.compress((tmp_path / f"rank{n}.json").read_bytes())) for n in (0, 1)
    }
    steps = {rank: {n: BurstStep(n, 10**9 * n, 4) for n in range(4)} for rank in traces}
    burst = read_burst(traces, steps, 2, Facts(device="cpu", ranks=2))
    columns = [TABLES["traced_sums"].index(name) for name in ("step", "op", "phase", "calls")]
    each = [(Op.ALL_REDUCE, Phase.DRAFT, 2), (Op.ALL_REDUCE, Phase.VERIFY, 5)]
    each += [(Op.ALL_GATHER, Phase.VERIFY, 1)]
    (sums,) = burst.tables["traced_sums"]
    assert sums[:, columns].tolist() == [[step, *row] for step in (1, 2) for row in each]


def test_an_all_reduce_that_runs_beside_compute_costs_the_step_only_the_rest(tmp_path):
    traces = [sglang_trace(Model(), rank, 2, 30) for rank in range(2)]
    for trace in traces:
        for event in [event for event in trace.events if event["name"] == NCCL]:
            trace.events.append(event | {"name": GEMM, "dur": 3000, "tid": 9})
    report = report_on(*saved(tmp_path, *traces))
    assert (report["budget_ms"]["verify"], report["budget_ms"]["transfer"]) == (20, 4)
    assert report["collectives"]["all_reduce"]["transfer_ms"] == 30 * 16


def test_a_step_whose_kernels_were_lost_is_not_timed(tmp_path):
    trace = sglang_trace(Model(), 0, 1, 40)
    lost = range(2, 3 * 40, 3 * 4)  # the verify replay of every fourth step
    trace.events = [
        e for e in trace.events if e["cat"] != "kernel" or e["args"]["correlation"] not in lost
    ]
    report = report_on(*saved(tmp_path, trace))
    assert (report["timed_steps"], report["phase_ms"]["verify"]) == (20, 24)


def test_ranks_that_are_a_step_apart_with_equal_counts_are_lined_up(tmp_path):
    traces = [Trace(rank, 2) for rank in range(2)]
    for rank, trace in enumerate(traces):
        for number in range(30 + rank):
            if rank == number == 1:
                trace.events.clear()
            model = Model(transfer_us=1000 + number * 7 % 5 * 700)
            model.run(trace, "scheduler.run_batch", ("draft", "step[VERIFY bs=2]", "unmarked"))
    report = report_on(*saved(tmp_path, *traces))
    assert (report["steps"], report["budget_ms"]["rank_wait"]) == (29, 0)


def test_one_numbered_rank_without_known_collectives_has_no_measured_zero(tmp_path):
    trace = sglang_trace(Model(all_reduce="mystery_kernel"), 3, 8, 30)
    trace.header = {}
    report = report_on(trace.save(tmp_path / "x-TP-3.trace.json"))
    assert report["engine"]["ranks"] is report["budget_ms"]["transfer"] is None


def test_other_json_and_logs_beside_the_traces_are_passed_over(tmp_path):
    (tmp_path / "bench.jsonl").write_text('{"ttft": NaN}\n{"ttft": 2}\n')
    (tmp_path / "server.log.gz").write_bytes(b"\x1f\x8b\x08\0")
    saved(tmp_path, sglang_trace(Model(), 0, 1, 5))
    assert report_on(tmp_path)["steps"] == 5
