"""What the probe cost in a recording, and how each view says so."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.records import StepKind
from specprof.reports.json_report import as_json
from specprof.reports.prometheus import window_metrics
from specprof.reports.report import as_markdown, as_text, report_document
from specprof.tui.drawing.area import Area
from specprof.tui.tabs.findings import FindingsTab
from tests.support.dashboard import write_log
from tests.support.gpu_recordings import BURST, GpuStep, in_windows, write_gpu_recording
from tests.support.pages import page_as_text
from tests.support.paths import FIXTURES
from tests.support.recordings import METERED, Step, with_late_results, write_recording
from tests.support.reports import full_text
from tests.support.traces import Model

LINE = "specprof's hooks took ~12 µs of a step (~0.1%)"
ORIGIN = "the time inside the hooks, plus that of an empty wrapper"


def report_of(path, steps):
    return analyse(specprof.load(write_recording(path, steps)))


def cost_of(report):
    return as_json(report)["probe_cost"]


def test_it_is_the_median_of_the_decode_steps_that_have_it(path):
    costly = replace(METERED, scheduler_probe_ns=900_000)
    others = [replace(costly, kind=StepKind.PREFILL), Step(verify_ms=50)] * 30
    report = report_of(path, [METERED] * 20 + [replace(costly, verify_ms=90)] * 5 + others)
    assert cost_of(report) == pytest.approx({"us_per_step": 12, "share": 0.0012})


def test_steps_that_go_by_their_results_have_it(path):
    report = report_of(path, with_late_results([METERED] * 30))
    assert cost_of(report) == pytest.approx({"us_per_step": 12, "share": 0.0012})


@pytest.mark.lengthy
def test_a_bursts_steps_are_left_out_and_those_of_continuous_kernels_are_not(tmp_path):
    step = GpuStep(rank_probe_ns=(30_000,))
    steps = [GpuStep()] * (BURST.start - 2) + [step] * 2
    steps += [GpuStep(rank_probe_ns=(900_000,))] * len(BURST)
    for written in (
        write_gpu_recording(tmp_path / "burst", steps, Model(), ranks=2),
        write_gpu_recording(tmp_path / "continuous", in_windows([step] * 40, Model()), ranks=2),
    ):
        cost = cost_of(analyse(specprof.load(written)))
        assert cost == pytest.approx({"us_per_step": 30, "share": 0.001})


@pytest.mark.lengthy
def test_every_view_shows_it_as_an_estimate(path):
    report = report_of(path, [METERED] * 30)
    assert f"  overhead {LINE}\n" in as_text(report)
    tab = FindingsTab().draw(dashboard_data(report), report_document(report), Area(240, 40))
    screen, markdown = "\n".join(line.plain for line in tab), as_markdown(report).replace("\\", "")
    for shown in (full_text(report), markdown, page_as_text(report), screen):
        assert LINE in shown
        assert f"overhead: from {ORIGIN}" in shown
    marks = as_json(report)["always_estimated"]
    assert all(marks[f"probe_cost.{key}"].startswith(ORIGIN) for key in ("us_per_step", "share"))
    (metric,) = (m for m in window_metrics(report) if m.name == "specprof_probe_cost_ratio")
    assert [(s.labels, s.value) for s in metric.samples] == [
        ({"estimated": "true"}, pytest.approx(0.0012))
    ]


@pytest.mark.parametrize(
    ("probe_ns", "words"),
    [
        (0, "~0.0 µs of a step (~0.0%)"),
        (300, "~0.3 µs of a step (~0.003%)"),
        (7400, "~7.4 µs of a step (~0.07%)"),
        (1_250_000, "~1,250 µs of a step (~12.5%)"),
    ],
)
def test_a_small_cost_does_not_read_as_nothing(path, probe_ns, words):
    assert words in as_text(report_of(path, [Step(scheduler_probe_ns=probe_ns)] * 30))


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda _: FIXTURES / "format-1.specprof", "only in a new recording of a Python server"),
        (lambda _: FIXTURES / "format-3-url.specprof", "not recorded through specprof's hooks"),
        (write_log, "not recorded through specprof's hooks"),
        (lambda path: write_recording(path, []), "no decode step was timed"),
    ],
    ids=["older", "URL", "log", "no steps"],
)
def test_only_the_json_says_why_it_is_absent(path, write, reason):
    report = analyse(specprof.load(write(path)))
    tree = as_json(report)
    assert tree["probe_cost"] is None
    assert reason in tree["not_measured"]["probe_cost"]
    assert "hooks" not in full_text(report)
