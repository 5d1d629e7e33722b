"""A recording whose recorder was killed, with its -wal file and without."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import specprof
from specprof.analysis.observe.runs import every_run
from specprof.model.facts import Facts
from specprof.recording import stores
from specprof.recording.writer import Writer
from specprof.records import TABLES
from tests.files.support import invoke
from tests.support.nodes import TOY, Part, run_of
from tests.support.recordings import Step, write_recording
from tests.support.terminal import in_terminal

NOTICE = "recording was never finished"


def copy_alone(path):
    return shutil.copy(path, path.with_name("copy.specprof"))


def add_step(writer, number):
    row = np.zeros((1, len(TABLES["steps"])), np.int64)
    row[0, 0] = number
    writer.append({"steps": [row]}, Facts(engine="toy"))


@pytest.mark.process
@pytest.mark.parametrize("has_log", [True, False])
def test_every_view_says_so(killed, has_log):
    path, trace = killed if has_log else copy_alone(killed), killed.with_name("trace.json")
    recording = specprof.load(path)
    assert (recording.is_unfinished, recording.damaged) == (True, False)
    assert "never finished" in repr(recording)
    assert ("-wal" in recording.facts.notices[0]) != has_log
    for flags in ([], ["--markdown"], ["--json"]):
        warning, _, report = invoke("report", path, *flags).partition("\n")
        assert NOTICE in warning
        assert NOTICE in " ".join(report.split())
    assert NOTICE in invoke("export", path, "-o", trace)
    assert NOTICE in json.loads(trace.read_text())["otherData"]["notices"][0]
    whole = write_recording(path.with_name("whole"), [Step()] * 60)
    assert NOTICE in invoke("compare", whole, path)


def test_a_merge_keeps_saying_so(path):
    events, folder = run_of(), path.parent
    whole = Part("a", [0]).write(folder, events)
    cut_off = Part("b", [1]).write(folder, events, replace(TOY, started_at="now"))
    assert NOTICE in invoke("merge", whole, cut_off, "-o", path)
    assert specprof.load(path).is_unfinished


@pytest.mark.process
def test_the_dashboard_says_so(killed):
    with in_terminal("view", copy_alone(killed)) as terminal:
        terminal.wait_for(f"This {NOTICE}")


def test_a_recording_that_is_live_or_has_ended_does_not(path):
    with closing(Writer(path)) as writer:
        add_step(writer, 0)
        assert not specprof.load(path).is_unfinished
        assert specprof.load(copy_alone(path)).is_unfinished
        writer.append({}, Facts(started_at="now", ended="stopped by the user"))
    assert not specprof.load(path).is_unfinished


def test_a_recorder_that_failed_leaves_each_run_unfinished(path):
    write_recording(path, [Step()], started_at="now", runs=[Facts(run=0), Facts(run=1)])
    assert [run.is_unfinished for run in every_run(specprof.load(path))] == [True, True]


@pytest.mark.parametrize(("checkpoint_s", "most_lacking"), [(0.002, 0), (0.2, 2)])
def test_the_main_file_alone_keeps_up_as_far_as_the_disk_allows(
    path, monkeypatch, checkpoint_s, most_lacking
):
    clock = SimpleNamespace(now_s=0.0)

    def wait_for_disk(statement):
        clock.now_s += checkpoint_s * ("wal_checkpoint" in statement)

    monkeypatch.setattr(stores, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    lacking = []
    with closing(Writer(path)) as writer:
        writer.store._db.set_trace_callback(wait_for_disk)
        for number in range(9):
            add_step(writer, number)
            clock.now_s += 0.3
            lacking.append(number + 1 - len(specprof.load(copy_alone(path)).steps))
    assert max(lacking) == most_lacking
