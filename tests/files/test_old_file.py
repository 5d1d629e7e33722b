"""With --force, the old file stays as it is until there is something to put in its place."""

import os
import signal
import sys

import pytest

import specprof
from specprof import files
from specprof.errors import SpecprofError
from specprof.recording.stores import FileStore
from specprof.recording.writer import Writer
from specprof.session.export import write_export
from tests.files.support import contents, invoke
from tests.support import by_url, cli
from tests.support.machine import needs_injector
from tests.support.nodes import Part, run_of
from tests.support.recordings import Step, write_recording
from tests.support.replay import replay
from tests.support.toy import ADAPTER_FILE, toy_server

pytestmark = pytest.mark.slow
FORCED = ("--adapter", ADAPTER_FILE, "--force")
# Ends the command in mid-work: at its first word of progress, or with the disk full.
INTERRUPTED = """
import os, resource, sys
from specprof.cli import main
from specprof.session import console
if (how := sys.argv.pop(1)) == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
else:
    console._Lines.advance = lambda *_: os.kill(os.getpid(), int(how))
main()
"""


def kept(path):
    return f"the old {path} was kept."


@needs_injector
def test_an_idle_server_costs_no_old_file_and_its_first_step_replaces_it(killed):
    before = contents(killed.parent)
    with toy_server("queue") as toy:
        with cli.attached(toy.pid, killed, *FORCED, until=("armed",)) as attach:
            second = invoke("attach", "--pid", toy.pid, "-o", killed, *FORCED)
            assert "in use by another specprof" in second
            assert contents(killed.parent) == before  # so SIGKILL would cost nothing either
        assert attach.stderr.endswith(f"no recording was written.\n{kept(killed)}\n")
        assert contents(killed.parent) == before

        with cli.attached(toy.pid, killed, *FORCED, "--max-size=1MB", until=("armed",)) as attach:
            toy.ask(run=1)
            attach.wait_for("recording")
            toy.ask(run=7)
            cli.wait_until(lambda: 7 <= len(specprof.load(killed).steps) <= 8)
            assert not specprof.load(killed).is_unfinished
    assert f"saved {killed}" in attach.stderr
    assert "kept" not in attach.stderr
    assert os.listdir(killed.parent) == [killed.name]
    recording = specprof.load(killed)
    assert (recording.damaged, recording.facts.ended) == (False, "stopped by the user")
    assert len(recording.steps) == len(recording.step_times) >= 7


def test_by_url_only_a_poll_that_saw_decoding_replaces_it(killed):
    before = contents(killed.parent)
    with replay() as server:
        server.show("vllm", 0)
        with by_url.attached(server.server_port, killed, "--force") as attach:
            pass
        assert kept(killed) in attach.stderr
        assert contents(killed.parent) == before
        with by_url.attached(server.server_port, killed, "--force"):
            server.show("vllm", -1)
    assert os.listdir(killed.parent) == [killed.name]
    assert len(specprof.load(killed).windows)


@needs_injector
def test_a_command_that_never_serves_costs_neither_the_old_recording_nor_its_log(killed):
    killed.with_suffix(".log").write_text("the old log")
    before = contents(killed.parent)
    result = cli.run("run", "-o", killed, "--force", "--", "true")
    cli.assert_user_error(result, "never became a server", kept(killed))
    assert contents(killed.parent) == before


@pytest.mark.parametrize(
    ("verb", "how"),
    [
        ("export", "full"),
        ("export", signal.SIGKILL),
        ("merge", "full"),
        ("merge", signal.SIGKILL),
        ("merge", signal.SIGTERM),
    ],
)
def test_work_that_ends_half_way_leaves_the_folder_as_it_was(killed, verb, how):
    events, folder = run_of(), killed.parent
    parts = [Part("a", [0]).write(folder, events), Part("b", [1]).write(folder, events)]
    before, sources = contents(folder), parts if verb == "merge" else parts[:1]
    command = (sys.executable, "-c", INTERRUPTED, how if how == "full" else str(int(how)))
    result = cli.run(verb, *sources, "-o", killed, "--force", command=command)
    assert result.returncode == {"full": 2, signal.SIGTERM: 1, signal.SIGKILL: -9}[how]
    assert how == signal.SIGKILL or kept(killed) in result.stderr
    assert ".specprof-" not in result.stderr
    assert contents(folder) == before


def test_a_file_that_cannot_be_replaced_keeps_its_log(killed, monkeypatch):
    def refuse(*_):
        raise OSError(16, "Device or resource busy")  # as for a file that is a mount point

    before = contents(killed.parent)
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(SpecprofError, match="busy"):
        Writer(FileStore(killed, overwrite=True))
    assert contents(killed.parent) == before


def test_only_what_sqlite_left_is_removed_unasked(killed):
    killed.unlink()
    assert len(specprof.load(write_recording(killed, [Step()] * 3)).steps) == 3
    assert os.listdir(killed.parent) == [killed.name]
    diary = killed.with_name("work-journal")
    diary.write_text("Monday")
    said = invoke("export", killed, "-o", diary.with_name("work"), "--force")
    assert "work-journal for its own" in said
    assert diary.read_text() == "Monday"


def test_a_file_system_without_unnamed_files_serves_too(path, monkeypatch):
    monkeypatch.setattr(files, "_open_unnamed", lambda *_: None)
    trace = path.with_name("trace.json")
    trace.write_text("old")
    write_export(specprof.load(write_recording(path, [Step()])), trace, force=True)
    assert "traceEvents" in trace.read_text()
    assert sorted(os.listdir(path.parent)) == [path.name, trace.name]
