"""`--from` and `--to` on `report`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import specprof
from specprof.collectors.logs import runs
from specprof.errors import SpecprofError
from specprof.recording import reader
from specprof.recording.excerpts import excerpt_of
from specprof.records import TABLES
from tests.support import cli, logs
from tests.support.dashboard import write_log, write_slow_link
from tests.support.gpu_recordings import BURST, GpuStep, in_windows, write_gpu_recording
from tests.support.recordings import PLAIN, Step, write_recording
from tests.support.traces import Model, sglang_trace

STEPS = [Step(accepted=3)] * 50 + [Step(accepted=0, verify_ms=19)] * 50  # 0.5 s, and then 1 s
GPU_STEPS = [GpuStep()] * 60
DRAFTING = [replace(step, drafters=((0, 1, 9, 1, 3, step.accepted),)) for step in STEPS]


def write_trace(path):
    path.mkdir()
    for rank in range(2):
        (path / f"{rank}.json.gz").write_bytes(
            sglang_trace(Model(), rank, 2, 12).zipped().getvalue()
        )
    return path


def write_text(path, text):
    path.with_suffix(".log").write_text(text)
    return path.with_suffix(".log")


SOURCES = {
    "steps": lambda path: write_recording(path, DRAFTING, drafters=["ngram"]),
    "GPU samples": write_slow_link,
    "burst": lambda path: write_gpu_recording(path, GPU_STEPS, Model(), ranks=2),
    "continuous": lambda path: write_gpu_recording(path, in_windows(GPU_STEPS, Model()), ranks=2),
    "traces": write_trace,
    "url": lambda path: write_log(path, source="url"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_two_halves_hold_each_row_of_every_table_once(path, source):
    path = SOURCES[source](path)
    whole_s = excerpt_of(specprof.load(path), (0, None)).excerpt.whole_s
    for share in np.random.default_rng(0).uniform(0.2, 0.8, 2):
        whole = specprof.load(path)
        halves = [excerpt_of(whole, (None, share * whole_s))]
        tables = {name: getattr(whole, name) for name in TABLES}  # so the second cuts read ones
        halves.append(excerpt_of(whole, (share * whole_s, None)))
        for name, rows in tables.items():
            rows = rows[rows[TABLES[name][0]] >= 0].reset_index(drop=True)
            joined = pd.concat([getattr(half, name) for half in halves], ignore_index=True)
            pd.testing.assert_frame_equal(joined, rows, check_dtype=False, obj=name)
    assert cli.report(path, "--to", whole_s / 2)["time_range"]["to_s"] < whole_s


@pytest.mark.parametrize("at_s", [0.3, 0.5, 0.777, -0.2])
def test_the_counts_of_two_halves_of_steps_add_up(path, at_s):
    write_recording(path, STEPS)
    whole, first, second = (
        cli.report(path, *each) for each in ([], ["--to", at_s], ["--from", at_s])
    )
    for key in ("steps", "timed_steps", "delivered"):
        assert first[key] + second[key] == whole[key]
    assert {k: n + second["counts"][k] for k, n in first["counts"].items()} == whole["counts"]


@pytest.mark.parametrize("at_s", [5, 30, 44, -10])
def test_the_counts_of_two_halves_of_a_log_add_up(at_s):
    text = logs.vllm_run(4) + logs.vllm_run(4, 40, shares=(0.3, 0.2, 0.1))
    ranges = ([], ["--to", at_s], ["--from", at_s])
    whole, first, second = (logs.report(text, *each) for each in ranges)
    assert len(first["windows"]) + len(second["windows"]) == 8
    assert {k: n + second["counts"][k] for k, n in first["counts"].items()} == whole["counts"]


def test_the_figures_are_the_parts_own_and_the_report_says_which_part(path):
    late = cli.report(write_recording(path, STEPS), "--from", 0.5, "--to", 1.3)
    assert (late["steps"], late["tokens_per_step"], late["step_ms"]) == (40, 1, pytest.approx(20))
    assert late["accepted_by_position"] == [0, 0, 0]
    assert late["time_range"] == {"from_s": 0.5, "to_s": 1.3, "whole_s": 1.5}
    assert "50 steps between 0.5 and 1.5 s of 1.5 s" in logs.output_of("report", path, "--from", -1)
    assert cli.report(path)["time_range"] is None


def test_a_part_has_its_own_latest_requests(path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_LATEST_REQUESTS", 10)
    whole = specprof.load(write_recording(path, STEPS))
    assert whole.latest_requests["step"].tolist() == list(range(90, 100))
    assert excerpt_of(whole, (0, 0.5)).latest_requests["step"].tolist() == list(range(40, 50))


def test_the_baseline_is_not_cut(path):
    plain = write_recording(path.with_name("plain.specprof"), [PLAIN] * 30)  # over by 0.3 s
    report = cli.report(write_recording(path, STEPS), "--from", 1, "--baseline", plain)
    assert report["baseline"]["step_ms"] == pytest.approx(9.5)


def test_py_spys_totals_and_lost_steps_do_not_pass_for_a_parts(path):
    function = {"name": "detokenize", "file": "a.py", "caller": "", "samples": 90}
    sampled = {"samples": 100, "functions": [function]}
    write_recording(path, [Step(host_ms=9)] * 60, host_functions=sampled, lost_steps=3)
    assert cli.report(path, "--from", 0)["host_functions"]["samples"] == 100
    part = cli.report(path, "--from", 0.5)
    assert part["host_functions"] is None
    assert "only for its whole length" in part["not_measured"]["host_functions"]
    assert any("that of the whole recording" in notice for notice in part["notices"])


def test_a_burst_counts_only_in_the_part_that_holds_it(path):
    whole = specprof.load(SOURCES["burst"](path))
    starts_ns = whole.step_times["start_ns"]
    at_s = (starts_ns[BURST.stop + 2] - starts_ns[0]) / 1e9
    assert cli.report(path, "--to", at_s)["burst"]["steps"] == len(whole.traced_steps) > 0
    after = cli.report(path, "--from", at_s)
    assert after["burst"] is after["kernels"] is after["budget_ms"]["transfer"] is None


def test_what_a_log_keeps_for_its_whole_run_does_not_pass_for_a_parts(path):
    text = logs.vllm_run(4) + logs.vllm_run(4, 40, shares=(0.3, 0.2, 0.1))
    part = logs.report(text, "--from", 30)
    assert (part["accept_length"], part["accepted_by_position"]) == (pytest.approx(1.6), None)
    assert "only for a whole run" in part["not_measured"]["accepted_by_position"]

    summary = {"is_total": True, "at_ns": None, "accepted": 10**3}
    part = cli.report(write_log(path, changes=[{}] * 11 + [summary]), "--from", 80)
    assert part["counts"]["accepted"] == 280 + 300
    assert any("leaves out totals" in notice for notice in part["notices"])


def test_llama_cpps_uptime_serves_as_a_clock():
    log = Path(__file__).parents[1] / "cases" / "verdicts" / "same_traffic.log"
    whole, first, second = (cli.report(log, *each) for each in ([], ["--to", 50], ["--from", 50]))
    for name in ("drafted", "accepted"):
        assert 0 < first["counts"][name] == whole["counts"][name] - second["counts"][name]
    # Only the closing statistics count this build's drafts.
    assert second["coverage"] is second["counts"]["drafts"] is second["drafters"] is None


def test_each_run_counts_from_its_own_start(path):
    write_log(path, runs=2)
    assert cli.report(path, "--to", 10, "--run", 1)["counts"]["accepted"] == 100 + 120
    assert cli.report(path, "--to", 10)["counts"]["accepted"] == 500 + 520


def test_a_logs_clock_may_pass_midnight(path):
    times_s = [(86_400 - 55 + 10 * n) % 86_400 for n in range(12)]
    write_log(path, changes=[{"at_ns": s * 10**9} for s in times_s])
    part = cli.report(path, "--from", 40, "--to", 70)
    assert [window["window"] for window in part["windows"]] == [5, 6, 7]


def test_a_log_whose_older_lines_were_merged_is_cut_only_near_its_end(path, monkeypatch):
    monkeypatch.setattr(runs, "MOST_WINDOWS", 800)
    log = write_text(path, logs.vllm_run(1000))
    assert cli.report(log, "--from", -30)["counts"]["drafts"] == 3 * 400
    for arguments in (["--from", 30], ["--to", -30], ["--from", -9000]):
        cli.assert_user_error(cli.run("report", log, *arguments), "keep their times")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from", 2], "nothing was recorded"),
        (["--from", 0.601, "--to", 0.602], "nothing was recorded"),
        (["--to", -9], "nothing was recorded"),
        (["--from", 1, "--to", 0.5], "--from is not before --to"),
    ],
)
def test_an_empty_range_is_an_error_that_tells_the_span(path, arguments, cause):
    result = cli.run("report", write_recording(path, STEPS), *arguments)
    cli.assert_user_error(result, cause, "goes from 0 to 1.500 s")


def test_a_source_without_times_is_an_error(path):
    with pytest.raises(SpecprofError, match=r"need times.*totals"):
        logs.report(logs.llamacpp_request(0, 100, 40, 80, (1, 59, 30, 80, 40)), "--from", 1)
    cli.assert_user_error(cli.run("report", write_recording(path, []), "--to", 1), "no step")
