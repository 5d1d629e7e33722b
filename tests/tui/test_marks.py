"""No tab shows an estimate, a bound or an absent figure as if it were measured."""

import numpy as np

from specprof.analysis.series.step_timeline import LAYERS, UNMEASURED, RankLane, Timeline
from specprof.collectors.windows import Window, window_tables
from specprof.model.facts import Facts
from specprof.model.figure import Bound, Known, measured
from specprof.model.link import LinkTable
from specprof.model.reasons import Why
from specprof.recording.writer import Writer
from specprof.tui.drawing.area import Area
from specprof.tui.tabs.steps.timeline import COUNTS, TimelineView
from tests.support.dashboard import data_of, screen_of, words_of, write_log
from tests.support.gpu_recordings import SETTINGS, GpuStep, write_gpu_recording
from tests.support.recordings import MS, PLAIN, Step, write_recording
from tests.support.traces import Model

AREA = Area(160, 100, has_colour=False)


def tab(data, key):
    return words_of(screen_of(data, key, AREA))


def data_of_window(path, window, **facts):
    writer = Writer(path)
    writer.append(window_tables([window]), Facts(source="log", method="eagle", **facts))
    writer.close()
    return data_of(path)


def test_a_logs_rate_is_an_estimate_everywhere_and_says_from_what(path):
    data = data_of(write_log(path))
    assert tab(data, "5").count("122.0") == tab(data, "5").count("~122.0") == 2
    assert "plain not measured: add" in tab(data, "1")
    assert "tok/s: estimated from the throughput in each line" in tab(data, "1")


def test_a_windows_time_is_an_estimate_also_where_the_report_has_none(path):
    window = Window(accept_length_ppm=2.5e6, step_ns=25 * MS)
    data = data_of_window(path, window, estimated={"step_ms": "a rate"})
    assert data.report.budget.step_ms.value is None
    assert "~25.00" in tab(data, "2")


def test_an_estimated_accept_length_that_stands_in_for_tokens_per_step(path):
    facts = {"estimated": {"accept_length": "a gauge"}, "absent": {"tokens_per_step": "no counts"}}
    data = data_of_window(path, Window(accept_length_ppm=2.5e6), **facts)
    assert "now at most ~2.50" in tab(data, "1")


def test_an_accept_length_that_is_a_lower_bound(path):
    data = data_of_window(path, Window(request_steps=100, drafted=300, accepted=150))
    assert data.report.acceptance.accept_length.bound is Bound.AT_LEAST
    assert "accept length at least ~2.50" in tab(data, "3")
    assert "length at least ~2.50" in tab(data, "1")


def test_a_low_coverage_is_not_rounded_to_none(path):
    data = data_of(write_recording(path, [PLAIN] * 299 + [Step()], ranks=1))
    assert "coverage 0.3%" in tab(data, "3")


def test_with_ranks_missing_the_wait_is_a_bound_and_no_rank_is_blamed(path):
    steps = [Step(transfer_ms=5, wait_ms=2)] * 30
    data = data_of(write_recording(path, steps, ranks=4, seen_ranks=2))
    assert "transfer ≤30%" in tab(data, "1")
    shown = tab(data, "4")
    assert "rank 0 ≤5.00 ms ≥4.00 ms" in shown
    assert "≤500 µs ≥200 µs" in shown
    assert "arrives last" not in shown


def test_what_a_burst_gives(path):
    model = Model(gemm_us=1500, skew_us=400)
    data = data_of(write_gpu_recording(path, [GpuStep()] * 30, model, ranks=2))
    assert "~step budget over" in tab(data, "1")
    assert data.recording.traced_sums["bytes_derived"].all()
    assert "~32.0 KiB 4.0 4,000 µs ≤200 µs" in tab(data, "4")


def test_calls_that_are_worked_out_from_a_link_table(path):
    write_gpu_recording(path, [GpuStep()] * 30, ranks=2, settings=SETTINGS | {"layers": 4})
    link = LinkTable({1024: 100.0, 2**20: 100.0}, "linkbench", ranks=2)
    assert "all-reduce ~32.0 KiB ~" in tab(data_of(path, link=link), "4")


def test_phases_that_are_estimates_say_from_what(path):
    data = data_of(write_recording(path, [Step()] * 30))
    data.report.budget.parts_ms["verify"] = Known(9, Why.STATED("a burst's shares"))
    assert "parts: estimated from a burst's shares" in tab(data, "1")
    assert "parts: from a burst's shares" in tab(data, "6")


def test_a_phase_that_one_rank_did_not_time_is_not_zero(path):
    def lane(rank, *parts):
        return RankLane(rank, np.arange(3.0), np.array([LAYERS.index(part) for part in parts]))

    view = TimelineView(dict.fromkeys(("step", "step_ms", *COUNTS), measured(2)))
    view.take(Timeline([lane(0, "draft", "verify"), lane(1, UNMEASURED, "verify")]))
    shown = words_of(view.draw(data_of(write_recording(path, [Step()])).report, AREA))
    assert "rank 0 1.00 1.00 0.00 rank 1 - 1.00 1.00" in shown


def test_no_two_acceptances_on_offer_look_the_same(path):
    data = data_of(write_recording(path, [Step(drafted=4, accepted=1)] * 30, draft_depth=4))
    shown = tab(data, ["5", "down"])
    assert (shown.count(" 65% "), shown.count(" 65.2% ")) == (1, 1)
