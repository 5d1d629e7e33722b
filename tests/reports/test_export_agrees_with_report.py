"""An export and the report of the same source say the same, whatever kind of source it is."""

import json
from collections import defaultdict

import pytest

from specprof.session import export
from tests.support import cli
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.logs import PASTES, sglang_line, vllm_run
from tests.support.paths import CASES, FIXTURES
from tests.support.recordings import Step, write_recording

WINDOWS = [
    *sorted(PASTES.glob("*.log")),
    *sorted((CASES / "inputs").glob("*.log")),
    FIXTURES / "format-3-url.specprof",
    CASES / "verdicts/same_traffic.log",
    CASES / "verdicts/same_traffic_by_url.specprof",
]
STEPS = [
    *(FIXTURES / f"format-{number}.specprof" for number in (1, 2, 3, 4)),
    CASES / "inputs/trace_pcie_oneshot.json",
    CASES / "verdicts/never_drafts.specprof",
    CASES / "verdicts/one_slot_ngram.specprof",
]
# Each counter's figure in the report.
KEYS = {
    "tok/s": "tokens_per_s",
    "accepted tokens": "counts.accepted",
    "drafted tokens": "counts.drafted",
    "accept length": "accept_length",
    "tokens per step": "tokens_per_step",
    "step ms": "step_ms",
}
MAIN_KEYS = ("step_ms", "tokens_per_s", "tokens_per_step", "accept_length", "coverage")


def exported(source, tmp_path):
    result = cli.run("export", source, "-o", output := tmp_path / "trace.json", "--force")
    if "no timeline" in result.stderr:
        return None
    assert result.returncode == 0, result.stderr
    return json.loads(output.read_text())


def counters(trace, pid):
    found = defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "C" and event["pid"] == pid:
            ((series, value),) = event["args"].items()
            found[event["name"]].append((series, value))
    return found


def figure(report, key):
    group, _, name = key.rpartition(".")
    return (report[group] if group else report)[name]


def assert_marks_agree(trace, report):
    about = trace["otherData"]
    assert about["not_measured"].items() <= report["not_measured"].items()
    assert about["estimated"].items() <= report["estimated"].items()
    is_off = report["not_measured"].get("accept_length") == "speculation is off"
    for key in MAIN_KEYS[: 3 if is_off else None]:
        assert (key in about["not_measured"]) == (report[key] is None), key
        assert (key in about["estimated"]) == (key in report["estimated"]), key
    for part, ms in report["budget_ms"].items():
        assert ms is None or part not in about["not_measured"]
        key = f"budget_ms.{part}"
        assert (key in about["estimated"]) == (key in report["estimated"])


@pytest.mark.parametrize("source", [*WINDOWS, *STEPS], ids=lambda path: path.name)
def test_the_export_has_the_reports_marks_and_figures(source, tmp_path):
    trace, report = exported(source, tmp_path), cli.report(source)
    if trace is None:  # a log without times
        assert report["windows"] is not None
        return
    assert_marks_agree(trace, report)
    if report["runs"] is None:
        return
    pids = [
        e["pid"] for e in trace["traceEvents"] if e["ph"] == "M" and e["name"] == "process_name"
    ]
    for run, pid in zip(report["runs"], pids[-len(report["runs"]) :], strict=True):
        found = counters(trace, pid)
        for name, key in KEYS.items():
            assert figure(run, key) is not None or not found[name], name
            is_estimate = key in run["estimated"]
            assert all(("(estimate)" in series) == is_estimate for series, _ in found[name]), name
        for name in ("accepted tokens", "drafted tokens"):
            total = figure(run, KEYS[name])
            assert total is None or sum(value for _, value in found[name]) == total
        if run["is_shown"] and len(report["windows"]) == run["windows"]:
            for name in ("step ms", "tokens per step", "accept length"):
                listed = [each[KEYS[name]] for each in report["windows"] if not each["is_total"]]
                listed = [] if run[KEYS[name]] is None else list(filter(None, listed))
                assert [value for _, value in found[name]] == pytest.approx(listed, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (vllm_run(running=4), {"tok/s": 400, "step ms": 25, "tokens per step": 2.5}),
        (vllm_run(shares=()), {"tok/s": 40, "step ms": 25, "tokens per step": 1}),
        (
            "".join(sglang_line(second, 2, 20, 3) for second in range(9)),
            {"tok/s": 300, "step ms": 20, "tokens per step": 3},
        ),
    ],
    ids=["vllm", "plain", "sglang"],
)
def test_a_steady_log_has_the_reports_figures_in_every_window(text, expected, tmp_path):
    (log := tmp_path / "server.log").write_text(text)
    trace, report = exported(log, tmp_path), cli.report(log)
    assert_marks_agree(trace, report)
    assert not set(trace["otherData"]["not_measured"]) & {KEYS[name] for name in expected}
    for name, value in expected.items():
        assert {value for _, value in counters(trace, 0)[name]} == {value}
        assert report[KEYS[name]] == pytest.approx(value)


def test_counters_of_steps_are_the_reports_figures(path, tmp_path):
    write_recording(path, [Step()] * 30)
    found, report = counters(exported(path, tmp_path), 0), cli.report(path)
    assert [value for _, value in found["tok/s"]] == [pytest.approx(report["tokens_per_s"])]
    assert 30 * found["accepted tokens"][0][1] == report["counts"]["accepted"]
    assert 30 * found["drafted tokens"][0][1] == report["counts"]["drafted"]


def test_a_long_recording_is_exported_whole_with_the_marks_of_its_end(path, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_ANALYSED_STEPS", 25)
    write_gpu_recording(path, [GpuStep()] * 60)
    trace = exported(path, tmp_path)
    assert_marks_agree(trace, cli.report(path))
    assert "--kernels" in trace["otherData"]["not_measured"]["collectives"]
    steps = {event["args"]["step"] for event in trace["traceEvents"] if event["name"] == "step"}
    assert steps == set(range(60))
