"""What a signal handler of the server's raises in the probe's code reaches the server."""

import json
import os
import queue
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from specprof.collectors.inject.door.entering import Visit
from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.probe.burst import profiling as bursts
from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.interruptions import INTERRUPTED, is_interruption
from specprof.collectors.probe.tap import windows as tap_windows
from specprof.collectors.probe.tap.sums import CERTAIN
from specprof.collectors.processes import cpu_time_s
from specprof.model.state import State
from tests.support import cli
from tests.support.cores import packed_core
from tests.support.machine import EVERY_PYTHON, find_python, needs_injector
from tests.support.toy import SERVERS, Probed, Toy

pytestmark = needs_injector
UNHARMED = {
    "reached the server": True,
    "stop note": None,
    "absent": ["sample"],  # which has no hook
    "batches": [3],
    "later counts": 5,
    "has later timings": True,
    "phases": [[1, 2]],
    "has no step twice": True,
    "is hooked once": True,
    "left hooked": [],
}
HANDLERS = (
    "resets itself",
    "forgets and resets",
    "partial of a method",
    "object that exits",
    "Ctrl-C",
    "C function",
)


def assert_unharmed(core, python, moments, device, *handlers):
    command = [python, "-B", SERVERS / "interrupted.py", moments, device, *handlers]
    result = subprocess.run(
        command, input=packed_core(), capture_output=True, text=True, timeout=300
    )
    assert result.stderr == ""
    outcomes, times = zip(*json.loads(result.stdout), strict=True)
    on_gpu = {"lengths in ns": [10**6]} if device == "cuda" else {}
    assert outcomes == (UNHARMED | on_gpu | {"core": core.notice},)
    assert times[0] >= 300


@pytest.mark.process
@pytest.mark.parametrize(
    ("device", "handler"),
    [("cpu", "asynchronous"), ("cpu", "asynchronous, with a message"), ("cuda", "function")],
)
def test_at_every_point_of_a_step(core, device, handler):
    assert_unharmed(core, sys.executable, "points", device, handler)


@pytest.mark.process
@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_from_every_kind_of_handler_at_random_moments(core, version):
    assert_unharmed(core, find_python(version), "timer", "cpu", *HANDLERS)


@contextmanager
def raising_handler():
    def expire(*_):
        raise TimeoutError("the server's")

    earlier = signal.signal(signal.SIGUSR1, expire)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def then_signal_once(function):
    turns = iter([True])

    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        if next(turns, False):
            signal.raise_signal(signal.SIGUSR1)
        return result

    return call


def throw_into_generator():
    generator = (number for number in range(2))
    next(generator)
    generator.throw(ValueError("own"))


def raise_without_text(first, second):
    del second
    raise TimeoutError


def fail_in_a_made_up_frame():
    import pyexpat  # like Cython, it adds a frame of its own to a traceback

    parser = pyexpat.ParserCreate()
    parser.StartElementHandler = divmod
    parser.Parse("<a/>")


@pytest.mark.parametrize(
    "fail",
    [
        lambda: {}["key"],
        lambda: next(iter(())),
        lambda: queue.SimpleQueue().get_nowait(),
        lambda: sys.exit(),
        lambda: len(sys._getframe()),
        lambda: raise_without_text(1, 2),
        throw_into_generator,
        fail_in_a_made_up_frame,
    ],
)
def test_a_failure_of_the_probes_is_never_taken_for_the_servers(fail):
    with raising_handler(), pytest.raises((Exception, SystemExit)) as caught:
        fail()
    assert not is_interruption(caught.value)


@pytest.fixture
def server():
    command, pipe = [sys.executable, SERVERS / "timed_out.py"], subprocess.PIPE
    options = {"env": environment_with_door(None), "stdin": pipe, "stdout": pipe, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            (server := Toy(process)).ask(times=0)
            yield server
        finally:
            process.kill()


@pytest.mark.process
def test_the_recording_goes_on_under_a_real_probe(core, server):
    after_s = 0.0002 if core.notice else 0.00005  # a dozen steps, all of which one poll must take
    with Probed(server.pid) as probed:
        cli.wait_until(lambda: server.ask(times=0) == 0 and probed.poll() is State.RECORDING)
        assert server.ask(times=500, after_s=after_s) == 500
        assert probed.poll() is State.RECORDING, probed.attachment.cause
    assert probed.attachment.facts.absent == {}
    assert set(probed.table("steps")["accepted"]) == {2}


@pytest.mark.process
def test_the_door_hands_it_on_and_still_lets_the_probe_in(server, monkeypatch):
    def interrupt_first(visit, connection):
        os.kill(server.pid, signal.SIGALRM)
        time.sleep(0.1)
        return hand_over(visit, connection)

    hand_over, process = Visit._hand_over, psutil.Process(server.pid)
    used_s = cpu_time_s(process)
    monkeypatch.setattr(Visit, "_hand_over", interrupt_first)
    with ThreadPoolExecutor() as pool:
        timed_out = pool.submit(server.ask, times=1, after_s=0)  # only the signal above ends it
        cli.wait_until(lambda: cpu_time_s(process) > used_s + 0.05)
        with Probed(server.pid) as probed:
            assert timed_out.result() == 1
            probed.wait_for(State.RECORDING)


@pytest.mark.alone
@pytest.mark.parametrize("name", ["_prepare_profiler", "_enable_profiler", "_disable_profiler"])
def test_a_burst_that_is_interrupted_leaves_torchs_profiler_off(monkeypatch, name):
    import torch

    def run_burst():
        burst = bursts.Burst(1, None, Idling.WAKEFUL, {})
        for _ in range(10):
            try:
                burst.next_step()
            except TimeoutError:
                caught.append(True)
        burst.drop_trace()
        return burst

    profilers, caught = torch.autograd.profiler, []
    monkeypatch.setattr(profilers, name, then_signal_once(getattr(profilers, name)))
    with raising_handler():
        burst = run_burst()
    assert (caught, burst.state) == ([True], bursts.ENDED)
    assert INTERRUPTED in burst.outcome["problem"]
    assert not torch.autograd._profiler_enabled()
    assert not profilers._is_profiler_enabled
    assert run_burst().outcome["ended"] == "it had all its steps"


@pytest.mark.parametrize("name", ["is_current_stream_capturing", "subscribe", "switch_on"])
def test_the_tap_goes_on_or_lets_go_of_cupti(core, monkeypatch, name):
    calls = []
    names = ("is_current_stream_capturing", "subscribe", "switch_on", "leave", "start")
    library = SimpleNamespace(**{n: lambda *_, n=n: calls.append(n) for n in names})
    setattr(library, name, then_signal_once(getattr(library, name)))
    monkeypatch.setattr(tap_windows, "GpuMemory", lambda *_: library)
    tap = SimpleNamespace(last_launch=SimpleNamespace(value=0), is_half_full=bool)
    windows = tap_windows.Windows(tap, library, library, 0, lambda: CERTAIN + 1)
    with raising_handler(), pytest.raises(TimeoutError):
        windows.begin_step(core.lane(0))
    windows.begin_step(core.lane(0))
    if name == "is_current_stream_capturing":
        assert (windows.problem, windows.edges) == ("", [0])
    else:
        assert (windows.problem, windows.edges, calls[-1]) == (INTERRUPTED, [], "leave")
    assert ThreadPoolExecutor().submit(windows._steering.acquire, False).result()
