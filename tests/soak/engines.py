"""Attach and detach cycles on a real engine, whose every reply must be the same as before.

An engine's memory grows under traffic by itself. So a control, which is the same engine started
afresh, then gets the same requests for as long, and is never attached to.
"""

import itertools
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import specprof
from specprof.collectors.discovery.servers import find_server
from specprof.samples.launcher import running_server
from specprof.samples.traffic import send
from specprof.session.live.targets import Target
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


class Stretch(NamedTuple):
    """The warm-up, which is the first fifth of the cycles, or the rest."""

    replies: int
    duration_s: float
    footprints: list[Footprint]  # of each process, at its end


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
    """Returns the number of steps recorded, and the two stretches."""
    expected, pids = _prepare(engine)
    warm_up = max(round(cycles * WARM_UP_SHARE), 1)
    steps, stretches = 0, []
    for part in (range(warm_up), range(warm_up, cycles)):
        replies, start_s = itertools.count(), time.monotonic()
        with _traffic(engine, expected, replies) as check:
            for cycle in part:
                if cycle % COMMAND_EVERY == 0:
                    print(f"cycle {cycle + 1} of {cycles}", file=sys.stderr, flush=True)
                    steps += _by_command(engine, folder / f"{engine.pid}-{cycle}.specprof")
                else:
                    steps += _by_collector(engine)
                check()
        duration_s = time.monotonic() - start_s
        stretches.append(Stretch(next(replies), duration_s, list(map(footprint, pids))))
    return steps, stretches


def repeat_unattached(engine, stretches):
    """The control: as many requests as each stretch had, spread over as much time."""
    expected, pids = _prepare(engine)
    repeated = []
    for stretch in stretches:
        start_s = time.monotonic()
        for reply in range(1, stretch.replies + 1):
            assert engine.generate() == expected, "a reply changed without specprof"
            due_s = start_s + stretch.duration_s * reply / stretch.replies
            time.sleep(max(due_s - time.monotonic(), 0))
        repeated.append(stretch._replace(footprints=list(map(footprint, pids))))
    return repeated


def growths(stretches):
    """Of each process, after the warm-up."""
    warm_up, rest = stretches
    return differences(rest.footprints, warm_up.footprints)


def differences(footprints, others):
    return [ours - theirs for ours, theirs in zip(footprints, others, strict=True)]


def largest(footprints):
    return Footprint(*map(max, zip(*footprints, strict=True)))


def _prepare(engine):
    """Returns the reply to expect, and the engine's processes."""
    engine.generate()  # the first fills the prompt cache
    return engine.generate(), [process.pid for process in find_server(engine.pid).processes]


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
