"""From a burst's traces to the report of a GPU recording."""

import gzip
import io
import json
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import specprof
from specprof.analysis.observe.estimates import Estimator
from specprof.analysis.observe.timed import PHASES
from specprof.analysis.report import analyse
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.collectors.attach.bursts import BurstRunner
from specprof.collectors.traces.burst import BurstStep, read_burst
from specprof.model.commands import CommandStage, CommandStatus, KernelBurst
from specprof.model.facts import Facts
from specprof.model.reasons import Why
from specprof.recording.reader import Recording
from specprof.records import GraphMode
from specprof.reports.chrome_trace.export import write_trace
from specprof.reports.report import report_document
from specprof.tui.drawing.area import Area
from specprof.tui.tabs.findings import FindingsTab
from specprof.tui.tabs.overview import step_budget
from tests.support.figures import values
from tests.support.gpu_recordings import GPU, GpuStep, gpu_report, write_gpu_recording
from tests.support.traces import GEMM, NCCL, Model, burst_trace

pytestmark = pytest.mark.lengthy
# 30 ms: 2 of drafting, 26 of verifying with 16 of transfer, 0.5 of sampling and 1.5 of host work.
PCIE = Model(gemm_us=2000)
STEPS = [GpuStep(accepted=length) for length in (0, 0, 0, 0, 0, 1, 1, 1, 2, 3)] * 6


@pytest.fixture
def report_of(path):
    return partial(gpu_report, path)


def burst_of(traces, labels=range(4), most_steps=10, **facts):
    steps = {n: BurstStep(100 + n, 10**12 + n * 10**6, 4) for n in labels}
    files = {rank: t if isinstance(t, io.BytesIO) else t.zipped() for rank, t in enumerate(traces)}
    known = replace(GPU, **{"ranks": len(traces), **facts})
    return read_burst(files, dict.fromkeys(files, steps), most_steps, known)


def traces_of(model=PCIE, ranks=2, steps=4):
    return [burst_trace(model, rank, ranks, steps) for rank in range(ranks)]


def used_steps(burst):
    return sorted({int(step) for rows in burst.tables["kernel_totals"] for step in rows[:, 0]})


def test_eight_pcie_ranks_under_graphs_are_unknown_without_a_burst(report_of):
    report = report_of([GpuStep(accepted=2)] * 60)

    assert report["verdict"]["limit"] == "unknown"
    assert "--kernels" in report["verdict"]["summary"]
    assert "--kernels" in report["not_measured"]["collectives"]
    assert report["budget_ms"]["transfer"] is report["collectives"] is report["burst"] is None
    assert report["budget_ms"]["verify"] == pytest.approx(26)
    assert (report["graph_modes"], report["possibly_launch_bound"]) == ({"full": 1}, [])


@pytest.mark.parametrize("reason", ["a hook would compile again", "add --kernels 20"])
def test_the_probes_reason_for_hidden_collectives_names_the_burst_once(report_of, reason):
    why = report_of(STEPS, absent={"collectives": reason})["not_measured"]["collectives"]
    assert why.startswith(reason)
    assert why.count("--kernels 20") == 1


def test_and_a_burst_shows_that_the_interconnect_limits_them(report_of, path):
    report = report_of(STEPS, replace(PCIE, gemm_us=1800, skew_us=200))

    assert report["verdict"]["limit"] == "interconnect"
    assert report["budget_ms"] == pytest.approx(
        {"draft": 2, "verify": 9.3, "transfer": 16, "rank_wait": 0.7, "sample": 0.5, "host": 1.5}
    )
    assert report["burst"]["steps"] == 5
    assert report["burst"]["collectives"]["all_reduce"] == pytest.approx(
        {"calls": 20, "total_ms": 83.5, "transfer_ms": 80, "transfer_is_upper_bound": False}
    )
    assert report["kernels"]["by_class"]["verify_ms"] == pytest.approx(
        {
            "attention": 2,
            "gemm": 7.3,
            "collective": 16.7,
            "moe": 0,
            "copy": 0,
            "other": 0,
            "idle": 0,
        }
    )
    # 4 tokens of 4096 numbers take NVLink 10.3 µs a call.
    assert report["what_if"]["interconnect"]["gain"] == pytest.approx(30 / (14 + 4 * 0.01032768))
    assert "derived" in report["what_if"]["interconnect"]["evidence"]
    assert report["collectives"] is None  # it would claim to cover the whole recording

    origin = "the burst's 5 decode steps"
    assert report["transfer_is_estimate"] is report["rank_wait_is_upper_bound"] is True
    parts = ("budget_ms.verify", "budget_ms.transfer", "budget_ms.rank_wait", "phase_ms.all_reduce")
    idle = {f"gpu_time.idle_ms.{p}": report["gpu_time"]["idle_estimated_from"] for p in PHASES}
    assert report["estimated"] == dict.fromkeys((*parts, "gpu_time.host_busy_ms"), origin) | idle
    assert f"estimated from {origin}" in report["verdict"]["summary"]
    words = " ".join(report["text"].split())
    for phrase in ("transfer 16.00 ms 53% estimate", "stall 1,800 ms", "GEMM 7.30 ms 28%"):
        assert phrase in words
    shown = analyse(specprof.load(path))
    screen = " ".join(line.plain for line in step_budget(shown, Area(200, 24)))
    assert "transfer ~16.00 ms" in screen
    assert "transfer ~53%" in screen
    findings = FindingsTab().draw(dashboard_data(shown), report_document(shown), Area(400, 24))
    assert "attention 2.00 ms" in " ".join(line.plain for line in findings)


def test_kernels_are_found_by_name_in_their_graph_step_and_phase(path):
    recording = specprof.load(write_gpu_recording(path, STEPS, PCIE, ranks=2))

    found = recording.kernels[recording.kernels["name"] == NCCL]
    assert found.groupby(["step", "rank"]).size().tolist() == [4] * 10
    assert set(found["step"]) == set(range(21, 26))
    assert set(zip(found["phase"], found["in_graph"], strict=True)) == {("verify", 1)}
    assert set(recording.traced_sums["bytes"]) == {4 * 4096 * 2}
    assert recording.collective_sums.empty
    # The ranks' clocks were 1,000 s apart in the traces.
    assert found.groupby("rank")["start_ns"].min().nunique() == 1

    write_trace(recording, file := io.StringIO())
    events = [e for e in json.loads(file.getvalue())["traceEvents"] if e["name"] == NCCL]
    assert [(e["dur"], e["args"]["in_graph"]) for e in events] == [(4000, True)] * 40


def test_the_latest_steps_keep_the_estimate_of_a_burst_long_before(path):
    write_gpu_recording(path, STEPS, PCIE, ranks=2)
    report = analyse(Recording(path, last_steps=25))

    assert report.budget.parts_ms["transfer"].value == pytest.approx(16)
    assert (report.burst.steps, report.burst.slowdown.value) == (5, None)


def test_slowed_steps_stay_out_of_the_times_and_later_ones_are_compared(report_of):
    after = [replace(step, verify_ms=29) for step in STEPS[26:]]
    report = report_of(STEPS[:26] + after, PCIE, ranks=2)
    assert report["timed_steps"] == 54
    assert report["step_ms"] == pytest.approx((20 * 30 + 34 * 33) / 54)
    assert report["burst"]["slowdown"] == pytest.approx(1.1)
    assert "33.00 ms against 30.00 ms before" in report["text"]

    busier = [replace(step, batch=2) for step in after]
    report = report_of(STEPS[:26] + busier, PCIE, ranks=2)
    assert report["burst"]["slowdown"] is None
    assert "not compared" in report["text"]


def test_a_burst_at_another_load_gives_no_estimate(report_of):
    busier = [replace(step, batch=16) for step in STEPS]
    report = report_of(STEPS[:26] + busier, PCIE, ranks=2)

    assert report["budget_ms"]["transfer"] is None
    assert "another load" in report["not_measured"]["collectives"]
    assert report["burst"]["collectives"]["all_reduce"]["calls"] == 20


def test_an_upper_bound_never_sets_the_limit_alone(report_of):
    model = Model(gemm_us=100, transfer_us=10, skew_us=5800)
    report = report_of([GpuStep(accepted=2)] * 60, model, ranks=4)

    assert report["what_if"]["rank-skew"]["gain"] > 2
    assert report["what_if"]["rank-skew"]["is_upper_bound"]
    assert report["verdict"]["limit"] == "unknown"
    assert "rank wait is only an upper bound" in report["verdict"]["summary"]


@settings(max_examples=5)
@given(st.integers(1, 20_000), st.integers(0, 20_000), st.floats(0.1, 40))
def test_the_parts_add_up_and_none_is_negative(tmp_path_factory, transfer_us, skew_us, verify_ms):
    path = tmp_path_factory.mktemp("fit") / "run.specprof"
    model = replace(PCIE, transfer_us=transfer_us, skew_us=skew_us)
    write_gpu_recording(path, [GpuStep(verify_ms=verify_ms)] * 30, model, ranks=2)
    budget = analyse(specprof.load(path)).budget

    assert sum(values(budget.parts_ms).values()) == pytest.approx(budget.step_ms.value)
    assert min(values(budget.parts_ms).values()) >= 0
    assert budget.parts_ms["verify"].value > 0


def test_an_eager_phase_is_possibly_launch_bound_until_a_burst_measures_its_idle_time(report_of):
    eager = [GpuStep(graph_mode=GraphMode.EAGER, draft_replays=0)] * 60
    report = report_of(eager)
    assert report["possibly_launch_bound"] == ["draft", "verify"]
    assert "Verify is possibly launch-bound" in report["text"]

    report = report_of(eager, replace(PCIE, gemm_us=900, gap_us=400), ranks=2)
    assert report["possibly_launch_bound"] == []
    idle_ms = report["kernels"]["by_class"]["idle_ms"]
    assert idle_ms == pytest.approx({"draft": 0, "verify": 11 * 0.4, "sample": 0})


def test_all_reduces_of_an_unknown_family_are_not_a_free_link(report_of):
    report = report_of(STEPS, replace(PCIE, all_reduce="ncclDevKernel_AllGather"), ranks=2)

    assert (report["budget_ms"]["transfer"], report["verdict"]["limit"]) == (None, "unknown")
    assert "known family" in report["not_measured"]["collectives"]


def test_a_refused_burst_is_not_measured(report_of):
    report = report_of(STEPS, burst={"asked_steps": 20, "problem": "another profiler is running"})

    assert report["burst"]["stall_ms"] is report["kernels"] is None
    assert "not measured: another profiler is running" in report["text"]
    assert "another profiler" in report["not_measured"]["collectives"]


def test_a_finished_burst_without_kernels_or_collectives_has_its_steps(report_of):
    report = report_of(STEPS, burst={"asked_steps": 4, "steps": 5, "ended": "it had all its steps"})
    assert report["burst"]["steps"] == 5
    assert "5 of 4 asked for; ended: it had all its steps" in report["text"]
    assert "the burst has not finished" in report_of(STEPS, burst={"asked_steps": 4})["text"]


def test_another_source_estimates_transfer_alone_and_gives_way_to_a_burst(report_of):
    def sums_of(steps):
        row = {"op": "all_reduce", "phase": "verify", "bytes": 1, "calls": 4}
        return pd.DataFrame({"step": steps["step"], "transfer_ns": 3e6 * steps["tokens"], **row})

    report = report_of(STEPS, estimator=Estimator(Why.STATED("a table"), sums_of))
    assert [report["budget_ms"][p] for p in ("verify", "transfer", "rank_wait")] == [14, 12, None]
    assert "Transfer is estimated from a table" in report["verdict"]["summary"]
    assert "--kernels" in report["not_measured"]["rank_wait"]

    report = report_of(STEPS, PCIE, ranks=2, estimator=Estimator(Why.STATED("a table"), sums_of))
    assert report["budget_ms"]["transfer"] == pytest.approx(16)

    report = report_of(
        STEPS, estimator=Estimator(Why.STATED("a table"), lambda _: Why.STATED("it is of 4 ranks"))
    )
    assert report["not_measured"]["transfer_estimate"] == "it is of 4 ranks"


def test_only_steps_that_every_rank_profiled_after_its_first_are_used():
    early, late = traces_of(steps=5)
    late.events = [e for e in late.events if e["name"] != "specprof step 0"]
    early.events = [e for e in early.events if e["name"] != "specprof step 4"]

    assert used_steps(burst_of([early, late], range(5))) == [102, 103]
    assert used_steps(burst_of(traces_of(steps=5), range(5), most_steps=2)) == [101, 102]
    assert "all of its ranks" in burst_of(traces_of(), labels=[0]).problem


def test_replicas_are_matched_apart():
    models = [PCIE, PCIE, *[replace(PCIE, layers=2, transfer_us=10)] * 2]
    traces = {rank: burst_trace(m, rank, 4, 2).zipped() for rank, m in enumerate(models)}
    steps = {rank: {n: BurstStep(2 * n + rank // 2, 0, 4) for n in (0, 1)} for rank in traces}
    burst = read_burst(traces, steps, 10, replace(GPU, ranks=2))

    (sums,) = burst.tables["traced_sums"]
    assert sums[:, [0, -6, -4, -1]].tolist() == [[2, 4, 16_000_000, 0], [3, 2, 20_000, 0]]


def without(trace, is_dropped):
    trace.events = [event for event in trace.events if not is_dropped(event)]


def renumber_graph_kernels(trace):
    for event in trace.events:
        if event["cat"] == "kernel" and event["name"] == GEMM:
            event["args"]["correlation"] += 1000


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda trace: without(trace, lambda e: e["cat"] == "kernel"), "rank 1 has no kernels"),
        (lambda trace: without(trace, lambda e: "step" in e["name"]), "rank 1 has no step"),
        (lambda trace: without(trace, lambda e: e["cat"] == "cuda_runtime"), "their launches"),
        (renumber_graph_kernels, "their launches"),
        (lambda trace: without(trace, lambda e: e["name"] == NCCL), "different numbers"),
    ],
)
def test_a_spoilt_burst_is_not_measured(spoil, problem):
    traces = traces_of()
    spoil(traces[1])
    burst = burst_of(traces)

    assert problem in burst.problem
    assert (burst.tables, burst.steps) == ({}, 0)


def test_one_torn_step_costs_only_itself():
    traces = traces_of()
    traces[0].events.remove([e for e in traces[0].events if e["name"] == NCCL][9])
    assert used_steps(burst_of(traces)) == [101, 103]


@pytest.mark.parametrize(
    "data", [b"", b"\x1f\x8b", b"[]", b"7", gzip.compress(b'{"traceEv', mtime=0)]
)
def test_what_is_no_trace_is_a_problem(data):
    assert burst_of([io.BytesIO(data)]).problem.startswith("the trace of rank 0 ")


ODD = st.sampled_from([None, True, -1, 0, 2**63, 10**15, 1e300, 0.5, "", "x", [], {}, [[1]]])
FIELDS = st.sampled_from(["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "correlation"])


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 62), FIELDS, ODD), max_size=12))
def test_odd_events_never_raise(changes):
    (trace,) = traces_of(ranks=1, steps=3)
    for at, field, value in changes:
        trace.events[at] |= {"args": {field: value}} if field == "correlation" else {field: value}
    burst = burst_of([trace])

    assert bool(burst.problem) != bool(burst.steps)
    assert Facts().updated(burst.facts).kernels == burst.facts.get("kernels", [])


def test_with_ranks_on_another_machine_a_burst_gives_an_upper_bound():
    burst = burst_of(traces_of(), ranks=4)
    assert (burst.problem, burst.steps) == ("", 3)
    assert {int(n) for rows in burst.tables["traced_sums"] for n in rows[:, -1]} == {2}


def test_a_burst_does_not_stand_for_a_few_steps_that_take_most_of_the_time(report_of):
    report = report_of([*STEPS, *[GpuStep(batch=64, verify_ms=200)] * 10], PCIE)
    assert report["budget_ms"]["transfer"] is None
    assert "another load" in report["not_measured"]["collectives"]


def test_a_pipeline_is_neither_advised_nor_given_a_burst(report_of):
    settings = {"pp_size": 2}
    assert "--kernels" not in report_of(STEPS, settings=settings)["text"]
    runner = BurstRunner(has_every_step=lambda: True)
    runner.status = CommandStatus(KernelBurst(5))
    _, facts = runner.poll({}, Facts(settings=settings))
    assert "pipeline" in facts.burst["problem"]
    assert runner.status.stage is CommandStage.REFUSED
