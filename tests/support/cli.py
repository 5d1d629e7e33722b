"""Running the real `specprof` command."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import specprof
from specprof.session.live.run import FIRST_MOMENTS_S
from tests.support import in_process

SPECPROF = (sys.executable, "-m", "specprof")
FILE_VERBS = ("report", "compare", "export", "merge", "replay")


def run(*arguments, **options):
    """A verb that only reads and writes files needs no process, unless there are `options`."""
    if arguments and arguments[0] in FILE_VERBS and "--open" not in arguments and not options:
        return in_process.run(*arguments)
    return run_as_process(*arguments, **options)


def run_as_process(*arguments, command=SPECPROF, **options):
    words = [*command, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)


def report(path, *arguments):
    result = run("report", path, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_user_error(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert result.stdout == ""
    assert result.stderr.count("specprof: ") == 1
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def outlast_first_moments(path, make_steps=lambda: None):
    """Once it is recording: wait until the server's end is no longer put down to the attach."""
    time.sleep(FIRST_MOMENTS_S)
    earlier = len(specprof.load(path).steps)
    made = make_steps()
    wait_until(lambda: len(specprof.load(path).steps) > earlier)
    return made


class Attach:
    def __init__(self, process, folder):
        self.process, self._folder = process, folder
        self._kept = {}

    def keep_output(self):
        self._kept = {"out": self.stdout, "err": self.stderr}

    def _read(self, name):
        return self._kept[name] if self._kept else (self._folder / name).read_text()

    @property
    def stdout(self):
        return self._read("out")

    @property
    def stderr(self):
        return self._read("err")

    def wait_for(self, *starts, timeout_s=120):
        def seen():
            ended = self.process.poll() is not None
            found = any(line.startswith(starts) for line in self.stderr.splitlines())
            assert found or not ended, self.stderr
            return found

        wait_until(seen, timeout_s)

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        assert self.process.wait(60) == 0, self.stderr


@contextmanager
def started(*arguments, command=SPECPROF, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            process = subprocess.Popen(
                [*command, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                **options,
            )
        attach = Attach(process, folder)
        try:
            yield attach
        finally:
            process.kill()
            process.wait()
            attach.keep_output()


@contextmanager
def attached(pid, path, *arguments, until=("recording",), **options):
    """Record for the length of the block, then detach as Ctrl-C does."""
    with started("attach", "--pid", pid, "-o", path, *arguments, **options) as attach:
        attach.wait_for(*until)
        yield attach
        if attach.process.poll() is None:
            attach.stop()
