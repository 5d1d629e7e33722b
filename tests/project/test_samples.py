"""The recordings that come with specprof."""

import re
import sqlite3
from contextlib import closing

import pytest

import specprof
from scripts.make_samples import SAMPLES
from specprof.analysis.report import analyse
from specprof.commands.linkbench import linkbench
from specprof.samples import sample_path, sample_paths
from tests.support import cli, in_process
from tests.support.paths import ROOT
from tests.support.terminal import in_terminal

README = ROOT / "samples/README.md"
MOST_BYTES = 300_000
TRAFFIC = '{"prompt_token_ids": [1, 2, 3], "token_ids": [1, 2, 3, 1, 2]}'


def test_there_is_one_for_each_recipe():
    assert set(sample_paths()) == set(SAMPLES)


@pytest.mark.lengthy
@pytest.mark.parametrize("name", SAMPLES)
def test_each_gets_its_verdict_and_says_what_was_planted(name):
    report = analyse(specprof.load(sample_path(name)))
    assert (report.verdict.limit, report.damaged, report.lost_steps) == (name, False, 0)
    assert report.speedup.value > 0
    assert sample_path(name).stat().st_size < MOST_BYTES

    hit_rate, delays_ms = SAMPLES[name]
    (row,) = re.findall(rf"^\| `{name}` .*", README.read_text(), re.MULTILINE)
    for text in (report.facts.notices[0], row):
        assert all(f" {ms} ms" in text for ms in delays_ms.values())
        assert f" {hit_rate:.0%}" in text


@pytest.mark.parametrize("path", [*sample_paths().values()], ids=lambda path: path.stem)
def test_none_holds_a_path(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        assert not [text for (text,) in db.execute("SELECT json FROM facts") if "/" in text]


@pytest.mark.parametrize(
    "line",
    [
        "report sample:host --baseline {}",
        "replay traffic.jsonl --recording {}",
        "replay traffic.jsonl --recording sample:host --baseline {}",
        "merge {} missing -o merged",
    ],
)
def test_its_name_does_for_its_path_wherever_a_recording_is_read(tmp_path, line):
    (tmp_path / "traffic.jsonl").write_text(TRAFFIC)
    by_name, by_path = (
        in_process.run(*(word.format(source) for word in line.split()), cwd=tmp_path)
        for source in ("sample:proposer", sample_path("proposer"))
    )
    assert (by_name.stdout, by_name.stderr) == (by_path.stdout, by_path.stderr)


def test_linkbench_takes_one_by_its_name():
    with linkbench.make_context("linkbench", ["--like", "sample:host"]) as context:
        assert context.params["like"] == sample_path("host")


@pytest.mark.process
def test_view_opens_one_by_its_name():
    with in_terminal("view", "sample:interconnect") as terminal:
        terminal.wait_for("interconnect", "tok/s")
        terminal.press("q")
        assert terminal.exit_code() == 0


@pytest.mark.slow
def test_a_wheel_brings_them(installed_from_wheel, tmp_path):
    missing = cli.run("report", "sample:", command=installed_from_wheel, cwd=tmp_path)
    cli.assert_user_error(missing, "no sample is named", *SAMPLES)
    found = cli.run("report", "sample:host", command=installed_from_wheel, cwd=tmp_path)
    assert "host work" in found.stdout
    assert "Planted" in found.stdout
