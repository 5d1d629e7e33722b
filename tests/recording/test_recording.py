"""The file: what goes in comes out, and damage loses only what it hit."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import specprof
from specprof.analysis.report import analyse
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.blocks import FORMAT_VERSION, pack, unpack
from specprof.recording.reader import Recording
from specprof.recording.stores import Appears, FileStore
from specprof.recording.writer import Writer
from specprof.records import ENUM_COLUMNS, NULLABLE_COLUMNS, SINCE_FORMAT, TABLES
from specprof.reports.json_report import as_json
from tests.support import cli
from tests.support.machine import needs_root
from tests.support.paths import FIXTURES
from tests.support.recordings import Step, write_recording
from tests.support.reports import full_text

STEPS = 1500


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "whole.specprof"
    return write_recording(path, [Step()] * STEPS, block_steps=5)


def execute(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for statement in statements:
            db.execute(statement)


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_blocks_keep_every_integer(rows):
    assert (rows == unpack(pack(rows), rows.shape[1]).T).all()


def test_load_gives_frames_with_names_and_with_gaps_as_missing(path):
    recording = specprof.load(write_recording(path, [Step(batch=2), Step(measured=0)]))
    for name, columns in TABLES.items():
        assert list(getattr(recording, name).columns) == list(columns)
    assert recording.steps["kind"].tolist() == ["decode", "decode"]
    assert recording.requests["step"].tolist() == [0, 0, 1]
    assert recording.rank_steps["draft_ns"].tolist() == [500_000, 500_000, pd.NA, pd.NA]
    assert set(recording.collectives["op"]) == {"all_reduce"}


def test_a_recording_of_format_1_opens_whole():
    recording = specprof.load(FIXTURES / "format-1.specprof")
    report = analyse(recording)
    assert not recording.damaged
    assert (report.facts.engine, report.facts.method, report.facts.ranks) == ("sglang", "eagle3", 2)
    assert (report.acceptance.drafted.value, report.acceptance.accepted.value) == (156, 24)
    assert (
        report.collectives["all_reduce"].calls
        == (recording.collectives["op"] == "all_reduce").sum() / 2
    )
    assert (len(recording.requests), len(recording.rank_steps)) == (39, 2 * report.steps)
    assert set(recording.spans["phase"]) == {"draft", "verify", "sample"}


def assert_holds(found, expected):
    """Later versions may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    else:
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("name", ["1", "2", "3", "3-url", "4", "5", "6"])
def test_a_released_format_gives_the_values_that_its_release_gave(name):
    path, version = FIXTURES / f"format-{name}.specprof", int(name[0])
    recording, released = specprof.load(path), json.loads(path.with_suffix(".json").read_text())
    assert int.from_bytes(path.read_bytes()[60:64], "big") == version
    assert_holds(as_json(analyse(recording)), released["report"])
    assert {name for name in TABLES if len(getattr(recording, name))} == set(released["frames"])
    for name, expected in released["frames"].items():
        frame = getattr(recording, name)
        sums = {column: sum(map(int, frame[column].dropna())) for column in expected["sums"]}
        assert {"rows": len(frame), "sums": sums} == expected
    assert not recording.damaged


def test_what_format_1_lacks_reads_as_empty_or_absent():
    recording = specprof.load(FIXTURES / "format-1.specprof")
    for table, columns in TABLES.items():
        assert list(getattr(recording, table).columns) == list(columns)
    for name, since in SINCE_FORMAT.items():
        table, _, column = name.partition(".")
        frame = getattr(recording, table)
        assert 1 < since <= FORMAT_VERSION
        assert frame[column].isna().all() if column else frame.empty
        assert not column or column in {*NULLABLE_COLUMNS, *ENUM_COLUMNS}
    assert not recording.damaged


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE drafters",
        "UPDATE columns SET names = replace(names, ',catch_up_ns', '')",
    ],
)
def test_a_file_that_lacks_part_of_its_own_format_is_damaged(path, statement):
    execute(write_recording(path, [Step()]), statement)
    recording = specprof.load(path)
    assert recording.damaged
    assert recording.step_times["step_ns"].tolist() == [Step().step_ns]


def test_old_collectives_remain_as_sums(path):
    write_recording(path, [Step()] * 100, block_steps=5, writer=Writer(path, kept_collectives=400))
    recording = specprof.load(path)
    assert recording.collectives["step"].unique().tolist() == list(range(80, 100))
    assert analyse(recording).collectives["all_reduce"].calls == 1000


@pytest.mark.lengthy
def test_the_latest_steps_can_be_read_alone(whole):
    report = analyse(Recording(whole, last_steps=12))
    assert (report.steps, report.budget.steps, report.lost_steps) == (12, 12, 0)


def test_it_can_be_read_while_it_is_written_and_ends_as_one_file(path):
    writer = Writer(path)
    row = np.zeros((1, len(TABLES["steps"])), np.int64)
    writer.append({"steps": [row]}, Facts(engine="toy"))
    early = specprof.load(path)
    later = np.ones((1, len(TABLES["requests"])), np.int64)
    writer.append({"steps": [row + 1], "requests": [later]}, Facts(engine="toy"))
    assert (len(early.steps), len(early.requests), len(specprof.load(path).steps)) == (1, 0, 2)
    writer.close()
    assert os.listdir(path.parent) == [path.name]


def test_an_old_file_is_replaced_only_once_there_is_a_step(path):
    write_recording(path, [Step()] * 3, engine="old")
    store = FileStore(path, overwrite=True, appears=Appears.WITH_FIRST_STEP)
    with closing(Writer(store)) as writer:
        writer.append({}, Facts(engine="new"))
        assert (specprof.load(path).facts.engine, Recording(store).facts.engine) == ("old", "new")
        assert not store.has_file
        row = np.zeros((1, len(TABLES["steps"])), np.int64)
        writer.append({"steps": [row]}, Facts(engine="new"))
        assert len(specprof.load(path).steps) == len(Recording(store).steps) == 1


def test_reading_writes_nothing_and_copes_with_any_name(whole, tmp_path):
    path = tmp_path / "a b?mode=rw#%41 é.specprof"
    shutil.copy(whole, path)
    modified_ns = tmp_path.stat().st_mtime_ns
    assert len(specprof.load(path).spans) == STEPS * 6
    assert tmp_path.stat().st_mtime_ns == modified_ns


@needs_root
def test_under_sudo_it_belongs_to_the_caller(path, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    monkeypatch.setenv("SUDO_GID", "4321")
    status = write_recording(path, [Step()]).stat()
    assert (status.st_uid, status.st_gid) == (1234, 4321)


def test_a_full_disk_gives_a_clear_error_and_keeps_what_was_written(path):
    writer = Writer(path)
    writer.store._db.execute("PRAGMA max_page_count = 60")
    with pytest.raises(SpecprofError, match="disk is full"):
        write_recording(path, [Step()] * STEPS, block_steps=5, writer=writer)
    writer.close()
    recording = specprof.load(path)
    assert not recording.damaged
    assert 0 < len(recording.steps) == len(recording.step_times) < STEPS


def test_a_cut_file_gives_one_message_and_the_steps_before_the_cut(whole, path):
    kept = whole.read_bytes()[: whole.stat().st_size * 3 // 4]
    path.write_bytes(kept)
    result = cli.run("report", path)
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "is damaged" in result.stderr
    assert path.read_bytes() == kept
    report = cli.report(path)
    assert report["damaged"]
    assert STEPS / 2 < report["steps"] < STEPS
    assert report["budget_ms"] == pytest.approx(cli.report(whole)["budget_ms"])


def test_steps_after_a_bad_page_are_still_read(whole, path):
    data = bytearray(whole.read_bytes())
    with closing(sqlite3.connect(whole)) as db:
        (block,) = db.execute("SELECT data FROM steps WHERE id = 150").fetchone()
    page = data.rindex(block) // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    path.write_bytes(data)
    report = analyse(specprof.load(path))
    assert report.damaged
    assert 0 < report.lost_steps == STEPS - report.steps < STEPS / 4


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("small") / "small", [Step()] * 60, block_steps=5)


@pytest.mark.slow
@given(data=st.data())
def test_no_damage_gives_a_traceback_or_a_wrong_figure(small, data):
    content = bytearray(small.read_bytes())
    used = [at for at, byte in enumerate(content) if byte]
    for _ in range(data.draw(st.integers(1, 6))):
        content[used[data.draw(st.integers(0, len(used) - 1))]] = data.draw(st.integers(0, 255))
    path = small.with_name("damaged")
    path.write_bytes(content)
    try:
        report = analyse(specprof.load(path))
    except SpecprofError:
        return
    assert full_text(report)
    assert report.acceptance.tokens_per_step.value in (None, 3)
    if report.budget.steps:
        assert report.budget.step_ms.value == pytest.approx(10)
        assert report.budget.parts_ms["transfer"].value in (None, pytest.approx(0.1))


@pytest.mark.parametrize(("column", "value"), [("batch", -5), ("accepted", 2**50), ("step", 0)])
def test_a_row_that_cannot_be_true_is_left_out_as_damage(path, column, value):
    write_recording(path, [Step()] * 3)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        columns = unpack(db.execute("SELECT data FROM steps").fetchone()[0], len(TABLES["steps"]))
        columns[TABLES["steps"].index(column), 1] = value
        db.execute("UPDATE steps SET data = ?", (pack(columns.T),))
    report = analyse(specprof.load(path))
    assert (report.damaged, report.steps, report.lost_steps) == (True, 2, 1)
    assert report.acceptance.tokens_per_step.value == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\x7fELF\2\1\1\0\0\0" * 20, "a program"),
        (b"\1\2\3" * 50, "not a specprof recording"),
        (b"SQLite format 3\0 cut", "is damaged"),
        (b"\x1f\x8b\x08", "cut short or damaged"),
    ],
)
def test_other_files_are_named_for_what_they_are(path, content, message):
    path.write_bytes(content)
    with pytest.raises(SpecprofError, match=message):
        specprof.load(path)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (["PRAGMA user_version = 99"], "Upgrade specprof"),
        (["PRAGMA application_id = 5"], "not a specprof recording"),
        (
            [
                "DROP TABLE steps",
                "CREATE VIEW steps AS WITH RECURSIVE r(id) AS (SELECT 1 UNION ALL SELECT id FROM r)"
                " SELECT id, id last_step, id data FROM r",
            ],
            "is damaged",
        ),
    ],
)
def test_other_databases_are_refused(path, statements, message):
    execute(write_recording(path, [Step()]), *statements)
    with pytest.raises(SpecprofError, match=message):
        specprof.load(path)


def test_text_in_a_file_cannot_steer_the_terminal(path):
    write_recording(path, [Step()], model="x\x1b]0;title\x07\nline", notices=["\x1b[2J"])
    text = full_text(analyse(specprof.load(path)))
    assert "x ]0;title  line" in text
    assert "\x1b" not in text
