"""Standard streams that are closed, full, unread or hung up."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

import specprof
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.recordings import Step, write_recording
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER
from tests.support.terminal import in_terminal
from tests.support.toy import ADAPTER_FILE, toy_server

pytestmark = pytest.mark.process
ALL_CLOSED = "<&- >&- 2>&-"


def redirected(redirections):
    return ("sh", "-c", f'exec "$@" {redirections}', "sh", *cli.SPECPROF)


@contextmanager
def without_reader():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        yield pipe


@pytest.fixture(scope="module")
def toy():
    with toy_server("busy") as toy:
        yield toy


def attach_words(toy, path):
    return ["attach", f"--pid={toy.pid}", f"--adapter={ADAPTER_FILE}", f"--output={path}"]


def count_steps(path):
    return len(specprof.load(path).steps) if path.exists() else 0


def assert_finished(path, ended):
    recording = specprof.load(path)
    assert (recording.facts.ended, recording.damaged) == (ended, False)
    assert len(recording.steps)
    assert not list(path.parent.glob(f"{path.name}-*"))


@needs_injector
@pytest.mark.parametrize("redirections", [ALL_CLOSED, "2>&1", ">/dev/full 2>&1"])
def test_attach_records_its_full_time(toy, path, redirections):
    # The exporter and --max-size give it more to say, and more files to open.
    options = ["--duration=1", "--prometheus=127.0.0.1:0", "--max-size=9MB"]
    command = [*redirected(redirections), *attach_words(toy, path), *options]
    with without_reader() as pipe:
        assert subprocess.run(command, stdout=pipe, timeout=120).returncode == 0
    assert_finished(path, "the duration passed")


@needs_injector
def test_a_reader_that_pauses_does_not_hold_up_the_recorder(toy, path):
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    os.set_blocking(writing, False)
    command = [*redirected(">/dev/full"), *attach_words(toy, path), "--duration=1"]
    with subprocess.Popen(command, stderr=writing) as process, open(reading) as pipe:
        os.close(writing)
        cli.wait_until(lambda: count_steps(path) and specprof.load(path).facts.ended)
        said = pipe.read()
    assert process.returncode == 0
    assert "recording toy" in said
    assert "No space left on device. `specprof report` prints the report again." in said
    assert_finished(path, "the duration passed")


@needs_injector
def test_a_terminal_that_hangs_up_without_sighup_ends_only_the_dashboard(toy, path):
    deaf = ("sh", "-c", 'trap "" HUP; exec "$@"', "sh", *cli.SPECPROF)
    with in_terminal(*attach_words(toy, path), command=deaf) as terminal:
        terminal.wait_for("recording")
        terminal.hang_up()
        steps = count_steps(path)
        cli.wait_until(lambda: count_steps(path) > steps + 800)
        terminal.process.terminate()
        assert terminal.process.wait(60) == 0
    assert_finished(path, "stopped by the user")


@needs_injector
def test_under_run_no_file_takes_the_place_of_a_closed_stream(path):
    script = 'readlink /proc/$PPID/fd/[012] /proc/$$/fd/0; exec "$@"'
    server = ("sh", "-c", script, "sh", sys.executable, SAMPLE_SERVER, 3)
    arguments = ("run", "-o", path, "--adapter", SAMPLE_ADAPTER, "--", *server)
    assert cli.run(*arguments, command=redirected(ALL_CLOSED)).returncode == 0
    assert path.with_suffix(".log").read_text().splitlines()[:4] == [os.devnull] * 4
    assert len(specprof.load(path).steps)


def test_the_exit_status_does_not_depend_on_a_reader(path):
    write_recording(path, [Step()] * 3)
    trace = path.with_name("trace.json")
    for arguments, status in ((["export", path, "-o", trace], 0), (["--help"], 0), (["merge"], 2)):
        with without_reader() as pipe:
            result = subprocess.run([*cli.SPECPROF, *arguments], stdout=pipe, stderr=pipe)
        assert result.returncode == status
    assert trace.exists()


@needs_injector
def test_a_ctrl_c_that_is_handled_late_still_ends_the_wait_for_lines_to_print(toy, path):
    slow = """if True:
        import time
        from specprof import cli
        from specprof.session.live.run import TICK_S, StopRequest
        on_signal = StopRequest.on_signal
        StopRequest.on_signal = lambda *arguments: (time.sleep(2 * TICK_S), on_signal(*arguments))
        cli.main()
    """
    command = (sys.executable, "-c", slow)
    with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE, command=command) as attach:
        cli.wait_until(lambda: len(specprof.load(path).steps))
    assert "tokens per step" in attach.stdout
