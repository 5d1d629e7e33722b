"""Attach and detach cycles on a real engine, whose every reply must be the same as before."""

import itertools
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import specprof
from specprof.collectors.discovery import find_server
from specprof.commands.targets import Target
from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from tests.rigs import control
from tests.soak.cycles import WARM_UP_SHARE
from tests.soak.footprint import Footprint, footprint
from tests.support import cli
from tests.support.rig import running_rig
from tests.support.toy import SERVERS

# Each with a tiny random model, so that a cycle is quick.
RIGS = {
    "vllm": ("0.33.0", "eagle"),
    "sglang": ("1.0.1", "eagle"),
    "llamacpp": ("9222", "draft"),
}
ENGINES = (*RIGS, "transformers")
PROMPT, TOKENS = "one two three one two three one two", 12
COMMAND_EVERY = 10
HANG_S = 180


class Engine(NamedTuple):
    pid: int
    generate: Callable[[], object]


class Result(NamedTuple):
    processes: int
    replies: int
    steps: int
    growth: Footprint  # the largest of any process, after the first fifth of the cycles


@contextmanager
def running_engine(name, ranks, folder):
    if name in RIGS:
        ranks, flags = (1, _tiny_gguf_models(folder)) if name == "llamacpp" else (ranks, ())
        with running_rig(name, *RIGS[name], ranks, flags, folder / f"{name}.log") as rig:
            yield Engine(rig.pid, lambda: rig.engine.generate(rig.port, PROMPT, TOKENS).text)
    else:
        with running_server([sys.executable, str(SERVERS / "planted.py")], ranks) as server:
            request = {"method": "lookup", "tokens": TOKENS}
            yield Engine(server.pids[0], lambda: send(server.port, **request))


def _tiny_gguf_models(folder):
    rig = control.ENGINES["llamacpp"](RIGS["llamacpp"][0])
    control.install(rig)
    subprocess.run([rig.python, rig.kit / "recurrent.py", folder], check=True)
    return ("--model", str(folder / "target.gguf"), "-md", str(folder / "draft.gguf"))


def soak(engine, cycles, folder):
    engine.generate()  # the first fills the prompt cache
    expected, replies, steps = engine.generate(), itertools.count(), 0
    pids = [process.pid for process in find_server(engine.pid).processes]
    warm_up = max(round(cycles * WARM_UP_SHARE), 1)
    footprints = []
    for part in (range(warm_up), range(warm_up, cycles)):
        with _traffic(engine, expected, replies) as check:
            for cycle in part:
                if cycle % COMMAND_EVERY == 0:
                    print(f"cycle {cycle + 1} of {cycles}", file=sys.stderr, flush=True)
                    steps += _by_command(engine, folder / f"{engine.pid}-{cycle}.specprof")
                else:
                    steps += _by_collector(engine)
                check()
        footprints.append(list(map(footprint, pids)))
    growths = [last - warm for warm, last in zip(*footprints, strict=True)]
    largest = Footprint(*map(max, zip(*growths, strict=True)))
    return Result(len(pids), next(replies), steps, largest)


@contextmanager
def _traffic(engine, expected, replies):
    """One request after another. Gives a function that raises what the sender has met."""
    done = threading.Event()

    def keep_sending():
        while not done.wait(0.05):
            assert engine.generate() == expected, "a reply changed"
            next(replies)

    pool = ThreadPoolExecutor(1)
    sending = pool.submit(keep_sending)
    try:
        yield lambda: sending.done() and sending.result()
    finally:
        done.set()
        pool.shutdown(wait=False)
        sending.result(HANG_S)


def _by_collector(engine):
    collector, steps = Target().at_pid(engine.pid), 0

    def has_steps():
        nonlocal steps
        steps += sum(map(len, collector.poll().get("steps", [])))
        assert not collector.has_ended, collector.cause
        return steps and collector.state.name == "RECORDING"

    try:
        cli.wait_until(has_steps, HANG_S)
    finally:
        collector.detach()
    assert collector.facts.lost_steps == 0
    return steps


def _by_command(engine, path):
    with cli.attached(engine.pid, path):
        cli.wait_until(lambda: len(specprof.load(path).steps), HANG_S)
    return len(specprof.load(path).steps)
