"""What limits a GPU server: launch gaps, fused kernels, other replicas, and events alone."""

import re
from dataclasses import replace

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.explain.advice.choosing import FUSION_OFF
from specprof.explain.explanation import explain
from specprof.records import GraphMode
from specprof.reports.json_report import as_json
from tests.support import traces
from tests.support.gpu_recordings import (
    SETTINGS,
    GpuStep,
    gpu_report,
    in_windows,
    write_gpu_recording,
)
from tests.support.recordings import of_three_requests
from tests.support.traces import ATTENTION, FUSED, GEMM, Model, report_on, sglang_trace

pytestmark = pytest.mark.lengthy
GOOD = GpuStep(accepted=2)
EAGER = replace(GOOD, graph_mode=GraphMode.EAGER, draft_replays=0)
# Of verify's 26 ms, 16.5 are between its 12 kernels.
GAPS = Model(gemm_us=1865, transfer_us=10, gap_us=1500, in_graph=False)
VLLM = {"engine": "vllm", "version": "0.33.0", "settings": SETTINGS | {"enforce_eager": True}}


def findings(report):
    return {finding["cause"]: finding for finding in report["verdict"]["findings"]}


def words(report):
    return " ".join(report["text"].split())


@pytest.mark.parametrize(("ranks", "is_burst"), [(1, True), (8, True), (2, False)])
def test_a_launch_bound_server_is_limited_by_the_host(path, ranks, is_burst):
    model = GAPS if ranks > 1 else replace(GAPS, all_reduce=GEMM)
    steps = [EAGER] * 60 if is_burst else in_windows([EAGER] * 60, model)
    report = gpu_report(path, steps, model if is_burst else None, ranks=ranks, **VLLM)

    assert report["verdict"]["limit"] == "host"
    assert "Host work: the server is launch-bound" in report["verdict"]["summary"]
    assert report["gpu_time"]["idle_ms"]["verify"] == pytest.approx(16.5)
    assert report["what_if"]["host"]["gain"] == pytest.approx(30 / (11.5 / 0.9))
    assert "GPU idle 16.50 ms 55% estimate" in words(report)
    for cause in ("host", "lost-graphs"):
        assert findings(report)[cause]["advice"].startswith("Remove `--enforce-eager`")


def test_so_is_one_that_trace_files_show(tmp_path):
    files = [sglang_trace(GAPS, n, 2, 25).save(tmp_path / f"TP-{n}.json") for n in (0, 1)]
    report = report_on(*files)

    assert report["verdict"]["limit"] == "host"
    assert "launch-bound" in report["verdict"]["summary"]
    assert report["gpu_time"]["idle_ms"]["verify"] == pytest.approx(16.5)
    assert report["gpu_time"]["idle_estimated_from"] is None
    assert "tracing may have lengthened" in report["what_if"]["host"]["evidence"]


def test_idle_time_that_only_the_profiler_made_is_not_priced(path):
    report = gpu_report(path, [replace(EAGER, verify_ms=9.5)] * 60, GAPS, ranks=2)

    assert report["gpu_time"]["idle_ms"]["verify"] == pytest.approx(0, abs=1e-3)
    assert report["what_if"]["host"]["gain"] < 1.15


def test_idle_time_is_no_cost_of_verifying(path, tmp_path):
    plain = [replace(GOOD, draft_ms=0, verify_ms=7, drafted=0, accepted=0)] * 60
    baseline = specprof.load(write_gpu_recording(tmp_path / "plain", plain, ranks=1))
    model = replace(GAPS, all_reduce=GEMM)
    report = gpu_report(path, [EAGER] * 60, model, ranks=1, baseline=baseline)

    assert report["what_if"]["verify-cost"]["gain"] == 1
    assert "priced under host" in report["what_if"]["verify-cost"]["evidence"]


class GapsInDrafting(Model):
    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        trace.phase(phase_spans[0], [(GEMM, 500)] * 2, gap_us=14_000)
        trace.phase(phase_spans[1], [(GEMM, 13_000)])
        trace.span(step_span, start_us)
        trace.host_us += 10


@pytest.mark.parametrize(("method", "limit"), [("eagle", "host"), ("ngram", "draft-cost")])
def test_idle_time_in_drafting_is_the_hosts_unless_a_lookup_runs_then(path, method, limit):
    steps = [replace(GOOD, draft_ms=15, verify_ms=13, draft_replays=0)] * 60
    report = gpu_report(path, steps, GapsInDrafting(), ranks=1, method=method)

    assert report["verdict"]["limit"] == limit
    assert {"host", "draft-cost"} & set(findings(report)) == {limit}


class PreparesBeforeDrafting(Model):
    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        trace.device_us += 14_000
        trace.phase(phase_spans[0], [(GEMM, 1000)], graph=False)
        trace.phase(phase_spans[1], [(GEMM, 13_000)], graph=False)
        trace.span(step_span, start_us)
        trace.host_us += 10


@pytest.mark.parametrize("is_burst", [True, False])
def test_so_is_the_wait_for_a_phases_first_kernel(path, is_burst):
    steps = [replace(GOOD, draft_ms=15, verify_ms=13, draft_replays=0)] * 60
    model = PreparesBeforeDrafting()
    arguments = (steps, model) if is_burst else (in_windows(steps, model),)
    report = gpu_report(path, *arguments, ranks=1)

    assert report["gpu_time"]["idle_ms"] == pytest.approx({"draft": 14, "verify": 0, "sample": 0})
    assert report["verdict"]["limit"] == "host"


def test_the_gaps_that_a_graph_leaves_itself_are_no_launch_gaps(path):
    times_us = {"attention_us": 3, "gemm_us": 3, "transfer_us": 3, "gap_us": 1, "draft_us": 100}
    model = Model(layers=110, all_reduce=GEMM, sample_us=40, host_us=100, **times_us)
    step = replace(GOOD, draft_ms=0.1, verify_ms=1.319, sample_ms=0.04, host_ms=0.1)
    report = gpu_report(
        path, in_windows(of_three_requests([step] * 60), model), ranks=1, baseline=None
    )

    assert report["gpu_time"]["idle_ms"]["verify"] == 0
    assert report["verdict"]["limit"] == "healthy"


@pytest.mark.parametrize("source", ["windows", "trace files"])
def test_idle_time_less_a_graphs_assumed_gaps_is_marked_though_all_was_traced(path, source):
    model = replace(GAPS, in_graph=True)
    if source == "windows":
        report = gpu_report(path, in_windows([GOOD] * 60, model, every=60, length=60), ranks=2)
    else:
        files = [path.with_name(f"TP-{rank}.json") for rank in (0, 1)]
        report = report_on(*(sglang_trace(model, n, 2, 25).save(f) for n, f in enumerate(files)))

    assumed_ms = 12 * 0.001 * 13 / 14  # the step's share of graph kernels stands for the phase's
    assert report["gpu_time"]["idle_ms"]["verify"] == pytest.approx(16.5 - assumed_ms)
    assert report["gpu_time"]["idle_estimated_from"].startswith("an assumed 1 µs")
    assert report["gpu_time"]["host_busy_estimated_from"] is None
    assert re.search(r"GPU idle 16.49 ms \d+% estimate", words(report))
    assert "GPU idle: from an assumed 1 µs" in words(report)
    assert "between kernels for an estimated 16.49 ms" in report["what_if"]["host"]["evidence"]


def test_a_burst_at_a_long_context_leaves_short_ones_their_transfer(path):
    long = replace(GOOD, verify_ms=46, context_tokens=32_000)
    short = replace(GOOD, verify_ms=19.6 + 26.4 / 64, context_tokens=500)
    model = Model(attention_us=6600, gemm_us=900)
    report = gpu_report(path, [long] * 30 + [short] * 300, model, ranks=2)
    assert report["budget_ms"]["transfer"] == pytest.approx(16, rel=1e-4)


def test_attention_at_a_longer_context_fills_the_idle_time_of_a_burst(path):
    long = replace(EAGER, verify_ms=40, context_tokens=32_000)
    report = gpu_report(path, [EAGER] * 30 + [long] * 600, GAPS, ranks=2)

    assert report["verdict"]["limit"] != "host"
    assert report["budget_ms"]["transfer"] == pytest.approx(0.04)
    low, high = report["what_if"]["host"]["interval"]
    assert low < 1.05 < 1.5 < high  # a sliding window would keep attention as it was


def test_each_replica_gets_estimates_from_its_own_windows(path):
    models = Model(transfer_us=250, gemm_us=5750), Model(transfer_us=4000, gemm_us=2000)
    steps = [replace(GOOD, traced=models[at % 2] if at % 100 < 10 else None) for at in range(200)]
    recording = specprof.load(write_gpu_recording(path, steps, ranks=2))
    for frame in (recording.steps, recording.traced_steps):
        frame["replica"] = frame["step"] % 2
    recording.facts = replace(recording.facts, replicas=2)
    replicas = as_json(analyse(recording))["by_replica"]

    assert [each["budget_ms"]["transfer"] for each in replicas] == pytest.approx([1, 16])
    assert all("transfer" in each["estimated_parts"] for each in replicas)


class OneRankLaunchesLate(Model):
    """The last rank idles for 4 ms before each layer, and the others spin in its all-reduce."""

    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        trace.phase(phase_spans[0], [(GEMM, 2000)], graph=False)
        verify_us = trace.host_us
        for _ in range(4):
            trace.launch([(ATTENTION, 490), (GEMM, 2000)], graph=False, gap_us=4000 * is_slowest)
            trace.launch([(self.all_reduce, 10 if is_slowest else 4010)], graph=False)
        trace.span(phase_spans[1], verify_us)
        trace.span(step_span, start_us)
        trace.host_us += 10


def test_waiting_for_a_rank_that_launches_late_is_the_hosts(path):
    report = gpu_report(path, in_windows([EAGER] * 60, OneRankLaunchesLate()), ranks=4)

    assert report["budget_ms"]["rank_wait"] == pytest.approx(12)
    assert report["gpu_time"]["idle_ms"]["verify"] == pytest.approx(4)
    assert report["verdict"]["limit"] == "host"
    assert report["what_if"]["host"]["gain"] == pytest.approx(30 / (12 / 0.9))
    assert report["what_if"]["rank-skew"]["gain"] == pytest.approx(1)


def test_but_a_rank_whose_kernels_are_slow_is_not(path):
    model = Model(gemm_us=100, transfer_us=10, skew_us=5800, gap_us=30)
    report = gpu_report(path, in_windows([EAGER] * 60, model), ranks=4)
    assert report["verdict"]["limit"] == "rank-skew"


@pytest.mark.parametrize(
    ("changes", "facts", "doubted"),
    [
        ({"graph_mode": GraphMode.PIECEWISE}, {}, ["draft", "verify"]),
        ({"draft_replays": 6}, {}, ["draft"]),
        ({"draft_replays": 4}, {}, []),
        ({"draft_replays": 2}, {"engine": "vllm", "draft_depth": 1}, ["draft"]),
        ({"draft_replays": 0}, {"method": "ngram"}, []),
        ({"draft_replays": 0}, {"method": "ngram_gpu"}, ["draft"]),
    ],
)
def test_a_phase_without_a_full_graph_is_doubted(path, changes, facts, doubted):
    steps = of_three_requests([replace(GOOD, **changes)] * 30)
    report = gpu_report(path, steps, ranks=1, baseline=None, **facts)

    assert report["possibly_launch_bound"] == doubted
    is_piecewise = "verify" in doubted
    assert report["verdict"]["limit"] == ("unknown" if is_piecewise else "healthy")
    assert ("lost-graphs" in findings(report)) == is_piecewise
    assert ("--kernels 20" in report["verdict"]["summary"]) == is_piecewise


def test_a_costly_drafter_that_may_be_launch_bound_is_named_with_that_doubt(path):
    steps = [replace(GOOD, draft_ms=20, draft_replays=6)] * 30
    verdict = gpu_report(path, steps, ranks=1, baseline=None)["verdict"]

    assert verdict["limit"] == "draft-cost"
    assert "may be launch-bound. Record with --kernels 20" in verdict["summary"]


class KernelsBetweenPhases(Model):
    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        trace.phase(phase_spans[0], [(GEMM, 2000)])
        trace.phase(phase_spans[1], [(GEMM, 17_500)])
        trace.host_us += 10
        trace.launch([(traces.ARGMAX, 9000)], graph=False)
        trace.span(step_span, start_us)
        trace.host_us += 10


def test_gpu_work_between_the_phases_is_not_advised_on_as_host_work(path):
    steps = [replace(GOOD, verify_ms=17.5, host_ms=10)] * 60
    assert gpu_report(path, steps, ranks=1)["verdict"]["limit"] == "host"

    report = gpu_report(path, steps, KernelsBetweenPhases(), ranks=1)
    assert report["gpu_time"]["host_busy_ms"] == pytest.approx(9)
    assert "GPU busy 9.00 ms 30%" in words(report)
    assert "host" not in findings(report)


@pytest.mark.parametrize("engine", FUSION_OFF)
def test_fused_kernels_name_the_link_if_its_gain_survives_an_allowance(path, engine):
    model = Model(gemm_us=2000, all_reduce=FUSED)
    report = gpu_report(path, [GOOD] * 60, model, ranks=2, engine=engine)

    assert (report["verdict"]["limit"], report["transfer_is_upper_bound"]) == ("interconnect", True)
    price = report["what_if"]["interconnect"]
    # A good link and the fused work each take 10.3 µs a call.
    assert price["gain"] == pytest.approx(30 / (14 + 8 * 0.01032768))
    assert (price["is_lower_bound"], price["is_upper_bound"]) == (True, False)
    assert [name for name, flag in FUSION_OFF.items() if flag in words(report)] == [engine]


def test_and_otherwise_say_how_to_turn_the_fusion_off(path):
    model = Model(layers=100, attention_us=10, gemm_us=10, transfer_us=25, all_reduce=FUSED)
    steps = [replace(GOOD, draft_ms=0.5, verify_ms=4.5, sample_ms=0.1, host_ms=0.1)] * 60
    facts = {"ranks": 2, "engine": "vllm", "baseline": None}
    report = gpu_report(path, steps, replace(model, draft_us=500), **facts)

    assert report["what_if"]["interconnect"]["is_upper_bound"]
    assert report["verdict"]["limit"] == "unknown"
    assert "pass_config.fuse_allreduce_rms=false" in report["verdict"]["summary"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_waiting_for_other_replicas_has_a_remedy_of_its_own(path, ranks):
    settings = SETTINGS | {"data_parallel_size": 4}
    report = gpu_report(path, [GOOD] * 60, Model(), ranks=ranks, settings=settings)

    assert (report["verdict"]["limit"], report["transfer_is_upper_bound"]) == ("unknown", True)
    assert "waiting for other replicas" in report["verdict"]["summary"]
    assert "every rank" not in words(report)


def test_ranks_that_were_not_recorded_still_are_to_be(path):
    recording = specprof.load(write_gpu_recording(path, [GOOD] * 60, Model(), ranks=2))
    recording.facts = replace(recording.facts, ranks=4)
    recording.traced_sums["ranks_missing"] = 2
    assert "Record every rank" in explain(analyse(recording)).summary


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"accepted": 1}, "proposer"),
        ({"host_ms": 12}, "host"),
        ({"draft_ms": 20}, "draft-cost"),
        ({"draft_ms": 20, "draft_replays": 0}, "unknown"),
    ],
)
def test_events_alone_name_a_firm_cause_and_leave_the_link_unjudged(path, changes, limit):
    verdict = gpu_report(path, [replace(GOOD, **changes)] * 60, baseline=None)["verdict"]

    assert verdict["limit"] == limit
    assert "Record with --kernels 20" in verdict["summary"]
    for phrase in (", at least: ", "The link was not judged"):
        assert (phrase in verdict["summary"]) == (limit != "unknown")


class UnknownExchange(Model):
    """The ranks also meet in a kernel of no known family, after a GEMM that is slower on one."""

    def verify(self, is_slowest):
        late_us = 300 * is_slowest
        exchange = [(GEMM, 1000 + late_us), ("mystery_exchange", 4300 - late_us)]
        return [*exchange, (ATTENTION, 1000), (self.all_reduce, 20)] * self.layers


@pytest.mark.parametrize("source", ["burst", "windows", "files"])
@pytest.mark.parametrize("has_known", [True, False])
def test_kernels_that_may_be_collectives_are_named_and_the_link_is_not_cleared(
    tmp_path, source, has_known
):
    model = UnknownExchange() if has_known else UnknownExchange(all_reduce=GEMM)
    if source == "files":
        files = [sglang_trace(model, n, 2, 22).save(tmp_path / f"TP-{n}.json") for n in (0, 1)]
        report = report_on(*files)
    elif source == "burst":
        report = gpu_report(tmp_path / "run", [GOOD] * 40, model, ranks=2)
    else:
        report = gpu_report(tmp_path / "run", in_windows([GOOD] * 40, model), ranks=2)

    assert report["verdict"]["limit"] == "unknown"
    assert report["suspected_collectives"] == ["mystery_exchange"]
    assert "not in transfer: mystery_exchange." in words(report)
    assert report["ceilings"]["free_link"] is None
    assert ("transfer may be too low" in report["verdict"]["summary"]) == has_known
    assert ("transfer ≥ 0.080 ms" in words(report)) == has_known
    link = report["what_if"]["interconnect"]
    is_priced = has_known and source != "files"  # which give no message sizes
    assert link["is_lower_bound"] if is_priced else link is None


class InStep(Model):
    """No rank ever waits for another, so timing cannot tell what its large kernel is."""

    def verify(self, is_slowest):
        return [(traces.NCCL, 20), *[(ATTENTION, 495), (GEMM, 2000), (self.all_reduce, 4000)] * 4]


@pytest.mark.parametrize(("ranks", "replicas"), [(2, 1), (1, 8)])
@pytest.mark.parametrize(
    ("name", "is_suspect"), [("mystery_exchange", True), ("selective_state_update", False)]
)
def test_nor_is_it_beside_a_large_unfamiliar_kernel(path, ranks, replicas, name, is_suspect):
    settings = SETTINGS | {"data_parallel_size": replicas}
    steps = of_three_requests([GOOD] * 40)
    report = gpu_report(path, steps, InStep(all_reduce=name), ranks=ranks, settings=settings)

    assert report["suspected_collectives"] == ([name] if is_suspect else [])
    assert (report["verdict"]["limit"] == "unknown") == is_suspect


def test_a_lone_gpu_has_no_suspects(path):
    report = gpu_report(path, [GOOD] * 40, Model(all_reduce="mystery"), ranks=1)
    assert report["suspected_collectives"] == []


class OnlyTheDrafterReduces(Model):
    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        trace.phase(phase_spans[0], [(GEMM, 1990), (self.all_reduce, 10)])
        trace.phase(phase_spans[1], [(GEMM, 26_000)])
        trace.span(step_span, start_us)
        trace.host_us += 10


def test_a_known_kernel_in_drafting_alone_does_not_clear_the_link(path):
    report = gpu_report(path, [GOOD] * 40, OnlyTheDrafterReduces(), ranks=2)
    assert (report["budget_ms"]["transfer"], report["verdict"]["limit"]) == (None, "unknown")
