"""SIGKILL and SIGSTOP of the real command, at random moments of an attach."""

import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

import specprof
from specprof.collectors.processes import is_alive
from tests.soak.cycles import assert_every_step, assert_unharmed
from tests.soak.footprint import holds_probe
from tests.support import cli
from tests.support.toy import ADAPTER_FILE

MOMENTS = ("starting", "injecting", "hooking", "recording", "detaching")
HELPER_PATIENCE_S = 2.0  # one whose request never comes from a stopped specprof waits, harmlessly


class Outcome(NamedTuple):
    was_traced: bool  # the injector had the server in hand just before the signal
    unhooked_after_s: float
    unwritten_s: float  # from the file's last step to the signal


def interrupt(toy, number, moment, random, path):
    before = toy.footprint()
    arguments = ("attach", "--pid", toy.pid, "--adapter", ADAPTER_FILE, "-o", path)
    with cli.started(*arguments, start_new_session=True) as attach:
        process = psutil.Process(attach.process.pid)
        was_traced, recording_since_s = _wait_for_moment(moment, toy, attach, random)
        signalled_s = time.monotonic()
        os.killpg(process.pid, number)  # the whole job, as a shell would
        cli.wait_until(lambda: not is_alive(process) or process.status() == psutil.STATUS_STOPPED)
        if moment == "injecting" or process.children():
            time.sleep(HELPER_PATIENCE_S)
        cli.wait_until(lambda: toy.footprint() == before)
        unhooked_after_s = time.monotonic() - signalled_s
        step_count, last_step_s = _read(path, must_exist=recording_since_s is not None)
        if number == signal.SIGSTOP and is_alive(process):
            _continue(attach)
            assert _read(path, must_exist=step_count > 0)[0] >= step_count
    assert_unharmed(toy, before)
    unwritten_s = 0
    if recording_since_s is not None:
        unwritten_s = max(signalled_s - max(last_step_s, recording_since_s), 0)
    return Outcome(was_traced, unhooked_after_s, unwritten_s)


def _wait_for_moment(moment, toy, attach, random):
    if moment == "starting":
        time.sleep(random.uniform(0, 1))
        return False, None
    if moment == "injecting":
        return _wait_for_tracer(toy.pid, attach), None
    if moment == "hooking":
        cli.wait_until(lambda: holds_probe(toy.pid))
        time.sleep(random.uniform(0, 0.2))
        return False, None
    attach.wait_for("recording")
    recording_since_s = time.monotonic()
    time.sleep(random.uniform(0.5, 2))
    if moment == "detaching":
        attach.process.send_signal(signal.SIGINT)
        time.sleep(random.uniform(0, 0.4))
    return False, recording_since_s


def _wait_for_tracer(pid, attach):
    """False if the injection came and went between two looks."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as status:
        while attach.process.poll() is None:
            for _ in range(200):
                if b"TracerPid:\t0\n" not in os.pread(status.fileno(), 4096, 0):
                    return True
                time.sleep(0.0002)
            if holds_probe(pid):
                return False
    raise AssertionError(attach.stderr)


def _read(path, must_exist):
    """The number of steps in the file, and the time of the last."""
    if not must_exist and not path.exists():
        return 0, 0
    recording = specprof.load(path)
    assert not recording.damaged
    steps = recording.steps
    assert_every_step(steps)
    return len(steps), steps["result_ns"].max() / 1e9 if len(steps) else 0


def _continue(attach):
    with suppress(ProcessLookupError):
        os.killpg(attach.process.pid, signal.SIGCONT)
    attach.process.terminate()
    status = attach.process.wait(120)
    has_explained = status == 2 and "did not answer for 8 s" in attach.stderr
    # Before it attaches, SIGTERM ends it as Ctrl-C would.
    had_not_begun = status == 1 and attach.stderr.strip() == "Aborted!"
    assert status in (0, -signal.SIGTERM) or has_explained or had_not_begun, attach.stderr
    assert "Traceback" not in attach.stderr
