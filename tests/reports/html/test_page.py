"""The HTML report says what the text says, and draws only what is known."""

import os
import re
import subprocess
from dataclasses import replace

import matplotlib
import pytest
from matplotlib.figure import Figure

import specprof
from specprof.analysis.report import analyse
from specprof.model.figure import Absent, Bound, Known, measured
from specprof.model.reasons import Why
from specprof.reports import report as text_report
from specprof.reports.document import Bullets, Flag, Section, Table, Verbatim, plain
from specprof.reports.html import as_html, bar_charts, markup, time_charts
from specprof.reports.html.chart import titled
from specprof.reports.html.svg import inline_svg
from tests.support import cli, in_process
from tests.support.dashboard import write_log
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.pages import page_as_text
from tests.support.paths import CASES
from tests.support.recordings import Step, write_recording
from tests.support.traces import Model

# The first drawing on a machine lists its fonts, with fc-list.
pytestmark = pytest.mark.process
OVER_TIME = ["Step budget over time", "tok/s over time"]
BY_LOAD = ["tok/s by load", "Speed-up by load"]
CHARTS = {
    "verdicts/three_loads_k4.specprof --baseline verdicts/three_loads_plain.specprof": [
        *("The mean decode step", *OVER_TIME, "Tokens per step over time"),
        *("Accepted by position", *BY_LOAD),
    ],
    "verdicts/cache_warms_up.specprof": [
        *("The mean decode step", *OVER_TIME, "Warm-up: tokens per step", "Accepted by position")
    ],
    "inputs/vllm_loses_at_load_plain.log": [
        f"{name} (estimated)" for name in ("ms per step over time", "tok/s over time", BY_LOAD[0])
    ],
}


def case(name, baseline=None):
    plain_run = baseline and specprof.load(CASES / f"verdicts/{baseline}.specprof")
    return analyse(specprof.load(CASES / f"verdicts/{name}.specprof"), plain_run)


@pytest.fixture(scope="module")
def three_loads():
    return case("three_loads_k4", "three_loads_plain")


def drawn(chart):
    axes = Figure().add_subplot()
    chart.draw(axes)
    return axes


def letters(text):
    return re.sub(r"[\s`#]", "", text)


def test_it_opens_with_the_three_lines_and_has_all_that_the_text_has(three_loads):
    page, document = page_as_text(three_loads), text_report.report_document(three_loads)
    assert [line.split()[0] for line in page.splitlines()[2:5]] == ["Helping:", "Limit:", "Action:"]
    for section in document.sections:
        tables = [block for block in section.blocks if isinstance(block, Table)]
        cells = [*section.items(), *(row for table in tables for row in table.rows)]
        for cell in [section.title, *cells] if cells else []:
            assert letters(plain(cell)) in letters(page)


def test_a_new_section_appears_by_itself_and_an_empty_one_does_not(three_loads, monkeypatch):
    for key, items in {"new": ["its item"], "empty": []}.items():
        section = Section(f"The {key} one", [Bullets(items)])
        monkeypatch.setitem(text_report.SECTIONS, key, lambda report, section=section: section)
    page = page_as_text(three_loads)
    assert "The new one\n  - its item" in page
    assert "The empty one" not in page


def test_flags_and_names_are_code():
    cell = [Flag("--a <b>"), " & ", Verbatim("<i>")]
    assert markup.inline(cell) == "<code>--a &lt;b&gt;</code> &amp; <code>&lt;i&gt;</code>"


@pytest.mark.parametrize("arguments", CHARTS)
def test_a_chart_appears_where_its_data_exist(arguments):
    result = in_process.run("report", *arguments.split(), "--html", cwd=CASES)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.findall("<figcaption>(.*)</figcaption>", result.stdout) == CHARTS[arguments]
    assert len(re.findall(r'<svg [^>]*aria-label="[^"]*\d', result.stdout)) == len(
        CHARTS[arguments]
    )


def test_a_recording_without_steps_has_a_page_without_charts(path):
    page = as_html(analyse(specprof.load(write_recording(path, []))))
    assert "Helping:" in page
    assert "<svg" not in page


def test_the_bars_of_the_budget_are_its_parts_end_to_end(three_loads):
    bars, budget = drawn(bar_charts.step_budget(three_loads)).patches, three_loads.budget
    parts_ms = [ms.value for ms in budget.parts_ms.values() if ms.value]
    assert [bar.get_width() for bar in bars] == pytest.approx(parts_ms)
    assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(budget.step_ms.value)


def test_a_speedup_stands_on_1_with_its_interval_and_an_absent_one_has_no_bar(three_loads):
    first, *others = three_loads.by_load
    absent = replace(first, speedup=Absent(Why.FEW_STEPS_AT_THIS_LOAD()), pays=None)
    axes = drawn(bar_charts.speedup_by_load(replace(three_loads, by_load=[absent, *others])))
    assert {bar.get_y() for bar in axes.patches} == {1}
    speedups = [load.speedup for load in others if load.speedup.value]
    assert [1 + bar.get_height() for bar in axes.patches] == pytest.approx(
        [each.value for each in speedups]
    )
    lines = [tuple(line.get_ydata()) for line in axes.lines]
    assert lines == [*(each.interval for each in speedups), (1, 1)]
    assert axes.texts[0].get_text() == "not measured"


def test_the_warm_up_is_drawn_as_it_was_found():
    report = case("cache_warms_up")
    warm_part, area, _, quarters = drawn(time_charts.over_time(report)[-1]).patches
    assert warm_part.get_width() == pytest.approx(report.warm_up.warm_share)
    assert quarters.get_data().values == pytest.approx([1, 1, 1, 3.23], abs=0.005)
    values = area.get_data().values
    assert values[: len(values) // 2].max() == 1 < values[-len(values) // 4 :].mean()


def test_a_legend_marks_the_parts_that_a_burst_only_estimates(path):
    report = analyse(specprof.load(write_gpu_recording(path, [GpuStep(accepted=1)] * 40, Model())))
    legend = {entry.text for entry in time_charts.over_time(report)[0].legend}
    assert {"draft", "verify (estimated)", "transfer (estimated)"} <= legend


def test_a_chart_of_windows_says_so(path):
    tokens = time_charts.over_time(analyse(specprof.load(write_log(path))))[-1]
    assert drawn(tokens).get_xlabel() == "windows, first to last"


def test_a_title_marks_estimates_and_bounds():
    bound, absent = Known(1, Why.PREDICTED(), Bound.AT_MOST), Absent(Why.NO_STEPS())
    assert titled("A", [measured(1), absent]) == "A"
    assert titled("A", [bound, absent]) == "A (estimated, an upper bound)"
    assert titled("A", [bound, measured(1)]) == "A (partly estimated, partly an upper bound)"


def test_the_library_reads_no_text_as_a_formula():
    text = r"$\frac{$ <b> $x^2$"
    svg = inline_svg(lambda axes: axes.set_xlabel(text), 100, '"><b>')
    assert text in svg.unescape()
    assert "<b>" not in svg


def test_the_users_matplotlib_settings_neither_count_nor_change(path):
    report = analyse(specprof.load(write_recording(path, [Step()] * 30)))
    page = as_html(report)
    with matplotlib.rc_context({"text.usetex": True, "lines.marker": "o", "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert as_html(report) == page
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_it_is_the_same_utf_8_in_any_locale_and_needs_no_home_or_backend(path):
    write_recording(path, [Step()] * 30, model="modèle-模型")
    names = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR")
    bare = dict.fromkeys(names, f"{path}/no-folder") | {"MPLBACKEND": "missing"}
    bare |= {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [*cli.SPECPROF, "report", path, "--html"]
    result = subprocess.run(command, env=os.environ | bare, capture_output=True, check=True)
    assert result.stderr == b""
    assert "modèle-模型" in result.stdout.decode()
    assert result.stdout.decode() == as_html(analyse(specprof.load(path))) + "\n"


@pytest.mark.parametrize("other", ["--json", "--markdown"])
def test_only_one_format_may_be_given(other):
    result = in_process.run("report", "sample:interconnect", "--html", other)
    cli.assert_user_error(result, "only one of --json, --markdown and --html")
