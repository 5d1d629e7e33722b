"""`specprof.load` and `specprof.report`."""

import gc
import io
import pkgutil
import sys
import tempfile

import numpy as np
import pytest

import specprof
from specprof.session import console
from tests.support import cli, logs
from tests.support.recordings import Step, write_recording
from tests.support.traces import Model, sglang_trace

METRICS = "".join(
    f"vllm:spec_decode_num_{name}_total {count}\n"
    for name, count in (("drafts", 100), ("draft_tokens", 300), ("accepted_tokens", 150))
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "run.specprof", [Step()] * 30, model="<script>")
    (tmp_path / "spec.log").write_text(logs.vllm_run())
    (tmp_path / "plain.log").write_text(logs.vllm_run(step_ms=15, shares=()))
    (tmp_path / "metrics.txt").write_text(METRICS)
    for name in ("traces", "temporary"):
        (tmp_path / name).mkdir()
    for rank in range(2):
        (tmp_path / f"traces/{rank}.gz").write_bytes(
            sglang_trace(Model(), rank, 2, 6).zipped().getvalue()
        )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path


@pytest.mark.parametrize(
    "source",
    ["run.specprof", "spec.log", "metrics.txt", "traces", "traces/0.gz traces/1.gz", "sample:host"],
)
def test_every_source_gives_what_the_command_prints(folder, source):
    names = source.split()
    expected = cli.report(*names)
    assert specprof.report(names).to_dict() == expected
    report = specprof.report(specprof.load(names if names[1:] else source))
    assert report.to_dict() == expected
    assert f"{report}\n" == f"{report!r}\n" == logs.output_of("report", *names)


def test_a_baseline_is_a_source_or_a_rate(folder):
    expected = cli.report("spec.log", "--baseline", "plain.log")
    assert expected["speedup"] == pytest.approx(1.5, rel=0.01)
    for baseline in (folder / "plain.log", specprof.load("plain.log")):
        assert specprof.report(folder / "spec.log", baseline).to_dict() == expected
    expected = cli.report("spec.log", "--baseline-tps", 50)
    assert specprof.report("spec.log", np.int64(50)).to_dict() == expected


def test_a_servers_text_stays_text_in_a_notebook(folder):
    page = specprof.report("run.specprof")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_lazy_tables_outlast_the_files_and_need_no_temporary_one(folder):
    log, traces = specprof.load("spec.log"), specprof.load("traces")
    for file in (folder / "spec.log", *(folder / "traces").iterdir()):
        file.unlink()
    gc.collect()
    assert (len(log.windows), len(log.requests)) == (8, 0)
    assert len(traces.kernels) == traces.kernel_totals["kernels"].sum() > 0
    assert list((folder / "temporary").iterdir()) == []


def test_the_copy_of_a_piped_recording_lasts_as_long_as_the_object(folder, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO((folder / "run.specprof").read_bytes()))
    monkeypatch.setattr(sys, "stdin", piped)
    recording = specprof.load("-")
    gc.collect()
    assert len(recording.requests) == 30
    del recording
    gc.collect()
    assert list((folder / "temporary").iterdir()) == []


def test_nothing_is_printed(folder, monkeypatch, capsys):
    monkeypatch.setattr(console, "LINE_INTERVAL_S", 0)
    specprof.report("spec.log", "plain.log")
    assert capsys.readouterr() == ("", "")
    console.say("afterwards")
    assert capsys.readouterr().err == "afterwards\n"


@pytest.mark.parametrize(
    ("source", "baseline", "message"),
    [
        ("missing.log", None, "does not exist"),
        ("x" * 300, None, "too long|does not exist"),
        ("sample:nothing", None, "no sample is named"),
        ([], None, "empty"),
        (5, None, "not int"),
        ("INFO accept len: 2.5\n", None, "not its text"),
        (["spec.log", "spec.log"], None, "named twice"),
        *[("spec.log", rate, "above 0") for rate in (0, -1, float("nan"), float("inf"), True)],
    ],
)
def test_every_error_is_a_specprof_error(folder, source, baseline, message):
    with pytest.raises(specprof.SpecprofError, match=message):
        specprof.report(source, baseline)


def test_no_submodule_can_take_a_functions_place():
    assert {each.name for each in pkgutil.iter_modules(specprof.__path__)}.isdisjoint(
        specprof.__all__
    )
