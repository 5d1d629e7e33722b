"""From the windows of continuous kernels to the report, the metrics and the dashboard."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.observe import calls
from specprof.analysis.report import analyse
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.analysis.series.step_timeline import step_timeline
from specprof.recording.reader import Recording
from specprof.records import GraphMode
from specprof.reports.json_report import as_json
from specprof.reports.prometheus import ExporterStatus, status_metrics, window_metrics
from specprof.reports.report import as_markdown
from specprof.reports.sections.kernels import UNPROVEN
from tests.support.gpu_recordings import GpuStep, gpu_report, in_windows, write_gpu_recording
from tests.support.traces import Model

pytestmark = pytest.mark.lengthy
# 30 ms: 2 of drafting, 26 of verifying with 16 of transfer, 0.5 of sampling and 1.5 of host work.
PCIE = Model(gemm_us=2000)
GOOD = GpuStep(accepted=2)
WINDOWS = in_windows([GOOD] * 60, PCIE)
ORIGIN = "the 15 decode steps that tracing measured (25% of them all)"
SLOW_RANK = Model(gemm_us=100, transfer_us=10, skew_us=5800)  # the mean rank waits 11.6 ms of 30


def taking(transfer_ms, **changes):
    """A step and its kernels, with 10 ms of compute in verify."""
    model = replace(PCIE, transfer_us=round(transfer_ms * 250))
    return replace(GOOD, verify_ms=10 + transfer_ms, **changes), model


def traced(transfer_ms, **changes):
    step, model = taking(transfer_ms, **changes)
    return replace(step, traced=model)


def data_of(path):
    recording = specprof.load(path)
    return dashboard_data(analyse(recording))


def samples(metrics):
    return {(s.name, *s.labels.values()): s.value for each in metrics for s in each.samples}


def test_every_view_says_what_share_of_the_steps_was_measured(path):
    report = gpu_report(path, WINDOWS, ranks=2)

    assert (report["verdict"]["limit"], report["timed_steps"]) == ("interconnect", 60)
    assert report["budget_ms"]["transfer"] == pytest.approx(16)
    assert report["estimated"]["budget_ms.transfer"] == ORIGIN
    assert report["collectives"] is report["burst"] is None
    assert report["continuous"]["collectives"]["all_reduce"]["calls"] == 60
    stated = {"steps": 15, "windows": 3, "share": 0.25, "cost": 0.008, "stall_ms": 40}
    assert stated.items() <= report["continuous"].items()
    assert "burst" not in report["text"].lower()

    shown = analyse(specprof.load(path))
    for text in (" ".join(report["text"].split()), as_markdown(shown)):
        for phrase in (ORIGIN, "0.8% of the throughput, by estimate", UNPROVEN):
            assert phrase in text
    gauges = samples(
        [*window_metrics(shown), *status_metrics(ExporterStatus("idle", 60, shown.facts))]
    )
    assert gauges["specprof_step_part_seconds", "transfer", "true"] == pytest.approx(0.016)
    assert gauges[("specprof_kernels_traced_ratio",)] == 0.25
    assert gauges[("specprof_kernels_cost_ratio", "true")] == 0.008
    assert gauges[("specprof_kernels_stopped",)] == 0


def test_where_every_step_was_traced_nothing_is_an_estimate(path):
    steps = [traced(ms) for ms in (10, 20, 18)] * 10
    report = gpu_report(path, steps, ranks=2, continuous={"slowdown": 1.0})

    assert report["budget_ms"]["transfer"] == pytest.approx(16)
    assert (report["estimated"], report["transfer_is_estimate"]) == ({}, False)
    assert report["collectives"]["all_reduce"]["transfer_ms"] == pytest.approx(480)
    assert "collectives" not in report["not_measured"]
    assert [each["transfer_ms"] for each in report["by_rank"]] == pytest.approx([16, 16])


def test_a_traced_step_has_its_own_times_and_another_those_of_its_likes(path):
    kinds = [(4, {}), (8, {"batch": 2}), (12, {"graph_mode": GraphMode.EAGER})]
    window = [traced(ms + more, **changes) for ms, changes in kinds for more in (-1, 1)]
    others = [taking(ms, **changes)[0] for ms, changes in kinds]
    listed = data_of(write_gpu_recording(path, window + others * 8, ranks=2)).steps

    assert listed.columns["transfer"].values[:9] == pytest.approx([3, 5, 7, 9, 11, 13, 4, 8, 12])
    assert listed.columns["verify"].values == pytest.approx(10)
    assert [listed.columns["transfer"][row].is_estimate for row in (5, 6)] == [False, True]
    assert not listed.columns["step_ms"][6].is_estimate
    recording = specprof.load(path)
    assert step_timeline(recording, 1).lanes[0].totals_ms["transfer"] == pytest.approx(5, abs=0.1)
    assert not step_timeline(recording, 6).has_collectives


def test_estimates_follow_a_link_that_slows_down(path):
    steps = [in_windows([step] * 60, model, every=60) for step, model in map(taking, (4, 16))]
    listed = data_of(write_gpu_recording(path, steps[0][::-1] + steps[1], ranks=2)).steps
    assert listed.columns["transfer"].values[[20, 100]] == pytest.approx([4, 16])


@pytest.mark.parametrize(("seen", "usual"), [((16, 8), (30.8, 16)), ((30.8, 16), (16, 8))])
@pytest.mark.parametrize("is_burst", [True, False])
def test_at_another_load_the_estimate_is_scaled_and_the_interval_holds_the_truth(
    path, seen, usual, is_burst
):
    step, model = taking(seen[0], batch=seen[1])
    steps = [taking(usual[0], batch=usual[1])[0]] * 300
    steps[20:26] = [step if is_burst else replace(step, traced=model)] * 6
    report = gpu_report(path, steps, model if is_burst else None, ranks=2)

    true_gain = (14 + usual[0]) / 14.06  # a good link takes 0.06 ms
    low, high = report["what_if"]["interconnect"]["interval"]
    assert low < true_gain < high
    assert abs(report["budget_ms"]["transfer"] - usual[0]) < 0.6 * abs(seen[0] - usual[0])


def test_two_traced_loads_show_how_transfer_grows(path):
    steps = [traced(4, batch=4), traced(16, batch=16)] * 3 + [taking(8, batch=8)[0]] * 30
    listed = data_of(write_gpu_recording(path, steps, ranks=2)).steps
    assert listed.columns["transfer"].values[-1] == pytest.approx(8)


def test_windows_of_another_graph_mode_give_no_estimate_but_keep_their_own_times(path):
    steps = [traced(16)] * 5 + [replace(GOOD, graph_mode=GraphMode.EAGER)] * 40
    data = data_of(write_gpu_recording(path, steps, ranks=2))

    assert data.report.budget.parts_ms["transfer"].value is None
    assert "graph mode" in as_json(data.report)["not_measured"]["collectives"]
    assert data.steps.largest["transfer"].value == pytest.approx(16)


def test_a_slow_rank_is_named_where_tracing_slowed_nothing(path):
    in_burst = gpu_report(path, [GOOD] * 60, SLOW_RANK, ranks=2, burst_host_ms=2)
    for report in (in_burst, gpu_report(path, in_windows([GOOD] * 60, SLOW_RANK), ranks=2)):
        assert report["verdict"]["limit"] == "rank-skew"
        assert "The others wait for rank 1." in report["verdict"]["summary"]
        assert report["budget_ms"]["rank_wait"] == pytest.approx(11.6)
        assert report["rank_wait_is_upper_bound"] is False
        assert report["waited_for"][0]["is_upper_bound"] is False


def test_the_time_that_tracing_added_is_not_counted_as_a_gain(path):
    steps = in_windows([GOOD] * 60, SLOW_RANK)
    report = gpu_report(path, steps, ranks=2, continuous={"slowdown": 1.1})

    assert (report["verdict"]["limit"], report["rank_wait_is_upper_bound"]) == ("rank-skew", True)
    price = report["what_if"]["rank-skew"]
    assert (price["gain"], price["is_lower_bound"]) == (pytest.approx(30 / 9.8), True)
    assert price["interval"][1] == pytest.approx(30 / 6.8)  # rank 1 is 23.2 ms late


def test_figures_from_the_latest_calls_do_not_mix_with_the_sums_of_all(path, monkeypatch):
    recording = specprof.load(
        write_gpu_recording(path, [traced(4)] * 20 + [traced(16)] * 10, ranks=2)
    )
    monkeypatch.setattr(calls, "MOST_CALLS", 8 * 5 + 3)
    report = analyse(recording)

    use, (first, _) = report.ranks.link_use, report.kernels.ranks
    assert (use.steps, [each.transfer_ms.value for each in use.by_rank]) == (6, [16, 16])
    assert (use.by_size[0].calls.value, use.by_size[0].transfer_us.value) == (4, 2000)
    assert report.budget.parts_ms["transfer"].value == pytest.approx(8)
    assert report.kernels.latest_steps == 6
    assert (first.collectives["all_reduce"].calls, first.kernels.value) == (6 * 4, 6 * 14)


def test_the_latest_steps_are_judged_by_their_own_windows(path):
    steps = [in_windows([step] * 40, model) for step, model in map(taking, (4, 16))]
    write_gpu_recording(path, steps[0] + steps[1] + [GOOD] * 25, ranks=2)

    report = analyse(Recording(path, last_steps=65))
    assert report.budget.parts_ms["transfer"].value == pytest.approx(16)
    assert (report.continuous.steps, report.continuous.steps_in_report) == (20, 10)
    gaps = as_json(analyse(Recording(path, last_steps=25)))["not_measured"]
    assert gaps["collectives"] == "none of these decode steps was traced"


def test_a_refusal_or_a_stop_says_why(path):
    refused = gpu_report(path, [GOOD] * 30, ranks=2, continuous={"problem": "CUPTI is taken"})
    assert refused["not_measured"]["collectives"].endswith("gave nothing: CUPTI is taken")
    assert "not measured: CUPTI is taken" in refused["text"]

    stopped = gpu_report(path, WINDOWS, ranks=2, continuous={"problem": "records were lost"})
    assert "stopped records were lost" in " ".join(stopped["text"].split())
    assert stopped["budget_ms"]["transfer"] == pytest.approx(16)
    gauges = samples(status_metrics(ExporterStatus("idle", 60, specprof.load(path).facts)))
    assert gauges[("specprof_kernels_stopped",)] == 1
    assert gauges[("specprof_kernels_traced_ratio",)] == 0


def test_stated_figures_that_make_no_sense_are_absent(path):
    odd = {"windows": "x", "share": 7, "slowdown": -1, "cost": "free", "stall_ms": 10**400}
    report = gpu_report(path, WINDOWS, ranks=2, continuous=odd)
    assert {report["continuous"][name] for name in odd} == {None}
