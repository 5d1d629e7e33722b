"""A disk that fills up, and an output file that is already there."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

import specprof
from specprof.errors import SpecprofError
from specprof.locks import try_lock
from specprof.recording.stores import FileStore
from specprof.recording.writer import Writer
from specprof.session.live import run as live
from specprof.session.live.options import RecordOptions
from tests.soak.cycles import assert_every_step, assert_unharmed
from tests.support import cli
from tests.support.machine import needs_injector, needs_root
from tests.support.recordings import Step, write_recording
from tests.support.toy import ADAPTER_FILE, toy_server

pytestmark = needs_injector


@contextmanager
def small_disk(folder):
    """A tmpfs of 4 MiB in a mount namespace of its own. Gives its path, and a prefix to enter."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("cannot mount in a namespace here")
        yield Path(f"/proc/{holder.pid}/root{folder}"), ("nsenter", f"-t{holder.pid}", "--mount")


def fill(disk):
    assert os.statvfs(disk).f_blocks <= 1024
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.mark.process
@needs_root
def test_a_disk_that_fills_up_ends_the_recording_with_every_step_in_one_file(tmp_path, path):
    folder = tmp_path / "disk"
    with small_disk(folder) as (disk, enter), toy_server("queue") as toy:
        before, options = toy.footprint(), {"command": (*enter, *cli.SPECPROF), "until": ("armed",)}
        with cli.attached(toy.pid, folder / "run", "--adapter", ADAPTER_FILE, **options) as attach:
            toy.ask(run=5)
            attach.wait_for("recording")
            attach.process.send_signal(signal.SIGSTOP)  # so that all these steps wait in the ring
            toy.ask(run=100)
            fill(disk)
            attach.process.send_signal(signal.SIGCONT)
            assert attach.process.wait(60) == 2
        assert "disk is full. The recording was ended, and has every step" in attach.stderr
        assert "tokens per step" in attach.stdout
        assert sorted(os.listdir(disk)) == ["filler", "run"]
        path.write_bytes((disk / "run").read_bytes())
        cli.wait_until(lambda: toy.footprint() == before)
    recording = specprof.load(path)
    assert len(recording.steps) == len(recording.step_times) == 105
    assert "disk is full" in recording.facts.ended


@pytest.mark.process
@needs_root
def test_a_disk_that_is_full_at_the_start_costs_no_old_file_even_with_force(tmp_path):
    folder = tmp_path / "disk"
    with small_disk(folder) as (disk, enter), toy_server("busy") as toy:
        before = toy.footprint()
        (disk / "run").write_text("an old recording")
        fill(disk)
        arguments = ("--pid", toy.pid, "--adapter", ADAPTER_FILE, "-o", folder / "run", "--force")
        result = cli.run("attach", *arguments, command=(*enter, *cli.SPECPROF))
        cli.assert_user_error(result, "cannot create", "disk is full", "Free some space")
        assert sorted(os.listdir(disk)) == ["filler", "run"]
        assert (disk / "run").read_text() == "an old recording"
        assert_unharmed(toy, before)


@pytest.mark.process
def test_force_spares_a_file_that_is_being_recorded_and_replaces_one_whose_writer_died(path):
    with toy_server("busy") as toy, cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE) as first:
        cli.wait_until(lambda: len(specprof.load(path).steps))
        with pytest.raises(SpecprofError, match="in use by another specprof"):
            Writer(FileStore(path, overwrite=True))
        first.process.kill()
        first.process.wait()
    assert_every_step(specprof.load(path).steps)
    assert os.path.getsize(f"{path}-wal")
    write_recording(path, [Step()] * 3, writer=Writer(FileStore(path, overwrite=True)))
    recording = specprof.load(path)
    assert (len(recording.steps), recording.damaged) == (3, False)


def test_a_file_that_appears_while_attaching_is_kept(path, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *paths: (path.write_text("theirs"), link(*paths)))
    with pytest.raises(SpecprofError, match="exists"):
        Writer(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["theirs"]


def test_a_file_system_without_links_serves_too(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    assert len(specprof.load(write_recording(path, [Step()] * 3)).steps) == 3
    assert os.listdir(path.parent) == [path.name]


def test_two_that_start_in_the_same_second_choose_different_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(live, "datetime", SimpleNamespace(now=lambda: datetime(2026, 1, 2)))
    with ExitStack() as other:
        assert try_lock(str(tmp_path / "specprof-20260102-000000.specprof"), other)
        chosen = live.LiveRun(RecordOptions(), analyser=None).path
    assert chosen.name == "specprof-20260102-000000-1.specprof"
