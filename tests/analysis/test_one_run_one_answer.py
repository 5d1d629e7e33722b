"""One run gives the same figures from every source and in every verb, or says that it cannot."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from specprof.analysis.measure.against_plain.speedup import plain_steps
from specprof.analysis.report import analyse
from specprof.analysis.series.history import history_of
from specprof.reports.prometheus import window_metrics
from specprof.session.sources import opened
from tests.support.logs import output_of, report, sglang_line, vllm_window

CASES = Path(__file__).parents[1] / "cases"
PID, URL, LOG = (
    CASES / "verdicts" / f"same_traffic{end}"
    for end in ("_by_pid.specprof", "_by_url.specprof", ".log")
)


def analysed(path):
    with opened([path]) as recording:
        return analyse(recording)


def holds(figure, other):
    low, high = figure.interval
    return low <= other.value <= high


@pytest.mark.parametrize("path", [URL, LOG])
def test_a_url_and_a_log_agree_with_the_pid(path):
    pid, other = analysed(PID), analysed(path)
    for name in ("tokens_per_s", "step_ms"):
        one, two = getattr(pid.budget, name), getattr(other.budget, name)
        assert holds(one, two)
        assert holds(two, one)
        assert two.value == approx(one.value, rel=0.15)
    assert other.budget.batch.value == approx(pid.budget.batch.value, rel=0.1)
    assert other.acceptance.tokens_per_step.value == approx(pid.acceptance.tokens_per_step.value)


@pytest.mark.parametrize("path", [URL, LOG])
def test_the_timed_windows_give_about_the_tokens_a_step_of_all(path):
    steps = analysed(path).seen.timed.steps
    assert 1 + steps["accepted"].sum() / steps["batch"].sum() == approx(1.41, rel=0.1)


@pytest.mark.parametrize("path", [URL, LOG])
def test_requests_that_ran_beside_drafts_are_no_plain_steps(path):
    result = analysed(path)
    assert plain_steps(result.seen.timed).empty
    assert result.speedup.value is None


def windows(*kinds):
    """Of 400 steps each: the requests running, the prompt's rate, and the accepted tokens."""
    return "".join(
        vllm_window(10 * at, running, 400, [accepted], prompt=prompt)
        for at, (running, prompt, accepted) in enumerate(kinds)
    )


def test_windows_with_prefill_are_timed_where_most_drafts_are_accepted_in_them():
    result = report(windows(*[(1, 50, 400), (1, 0, 0)] * 10))
    assert result["tokens_per_step"] == approx(1.5)
    assert result["tokens_per_s"] == approx(60, rel=0.02)
    assert "prefill" in result["estimated"]["step_ms"]


def test_timed_windows_that_cannot_stand_for_the_rest_widen_the_rate():
    result = report(windows(*[(1, 0, 0)] * 6, *[(4, 0, 400), (9, 0, 400)] * 3))
    assert result["tokens_per_step"] == approx(1.5)
    assert result["intervals"]["tokens_per_s"] == approx([40, 60], rel=0.02)
    assert [load["tokens_per_step"] for load in result["by_load"]] == [None]
    assert "67% of the usual tokens" in result["estimated"]["tokens_per_s"]


def test_a_load_between_two_whole_numbers_gives_the_printed_rate():
    log = "".join(vllm_window(10 * at, 9 + at % 2, plain_steps=4000) for at in range(8))
    assert report(log)["tokens_per_s"] == approx(400)


@pytest.fixture(params=["url", "llamacpp", "vllm", "sglang"])
def source(request, tmp_path):
    logs = {
        "vllm": windows(*[(2, 0, 100 + 20 * at) for at in range(8)]),
        "sglang": "".join(sglang_line(at, 4, 20 + at, 2 + at / 10) for at in range(8)),
    }
    if request.param not in logs:
        return URL if request.param == "url" else LOG
    (path := tmp_path / "server.log").write_text(logs[request.param])
    return path


def test_an_export_has_each_windows_figures_as_the_report_has_them(source, tmp_path):
    output_of("export", source, "-o", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def track(name):
        own = (e for e in events if e["ph"] == "C" and re.match(re.escape(name), e["name"]))
        return [value for event in own for value in event["args"].values()]

    seen = analysed(source).seen
    rows, steps = seen.listing(), seen.timed.steps.drop_duplicates("window")
    rows = rows[rows["window"].isin(seen.over_time()["window"])]
    for name in ("tokens_per_step", "accept_length", "step_ms"):
        assert track(name.replace("_", " ")) == approx(rows[name].dropna().tolist(), rel=1e-3)
    for rate in steps["delivered"] / steps["step_ns"] * 1e9:
        assert np.isclose(track("tok/s"), rate, rtol=1e-3).any()


def test_prometheus_and_the_dashboard_have_the_reports_figures(source):
    result = analysed(source)
    printed, history = json.loads(output_of("report", source, "--json")), history_of(result)
    gauges = {each.name: each.samples[0].value for each in window_metrics(result)}
    assert gauges["specprof_tokens_per_step"] == approx(printed["tokens_per_step"])
    assert gauges.get("specprof_accept_length") == approx(printed["accept_length"])
    assert gauges["specprof_batch_size"] == approx(printed["batch"])
    assert gauges["specprof_tokens_per_second"] == approx(printed["tokens_per_s"])
    assert gauges["specprof_step_seconds"] * 1000 == approx(printed["step_ms"])
    for name in ("tokens_per_step", "tokens_per_s", "step_ms"):
        assert getattr(history, name).at(1)[0].value == approx(printed[name])
