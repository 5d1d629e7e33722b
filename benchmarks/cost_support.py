"""What the cost benchmarks share: starting servers and specprof, and printing against targets."""

import os
import random
import signal
import statistics
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.toy import Toy

ROOT = Path(__file__).parents[1]
SPECPROF = Path(sys.executable).with_name("specprof")
SERVER_CORE = max(os.sched_getaffinity(0))
RESAMPLES = 1000
# An installed specprof has its bytecode on disk, so a checkout must be allowed to write that.
AS_INSTALLED = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


@cache
def _module_path(python):
    """A Python that is started under another name does not find its environment."""
    command = [python, "-c", "import os, sys; print(os.pathsep.join(sys.path))"]
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def started(module, *arguments, title="server", python=sys.executable, pinned=True, **options):
    """specprof knows an engine's process by its `title`. Pinned servers all share one core."""
    environment = AS_INSTALLED | {"PYTHONPATH": _module_path(python), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [title, "-m", module, *map(str, arguments)]
    with subprocess.Popen(
        command, executable=python, cwd=ROOT, env=environment, text=True, **pipes, **options
    ) as process:
        try:
            if pinned:
                os.sched_setaffinity(process.pid, {SERVER_CORE})
            yield Toy(process)
        finally:
            process.kill()


def leave_server_core():
    """For this process and those that it starts from now on."""
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {SERVER_CORE} or {SERVER_CORE})


@contextmanager
def recording(pid, path):
    """The command itself, from its line `recording` to a clean end. Gives it and that line."""
    command = [SPECPROF, "attach", "--pid", str(pid), "--headless", "--force", "-o", path]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=AS_INSTALLED, **streams) as process:
        try:
            said = []
            while not (line := process.stderr.readline()).startswith("recording"):
                assert line, said
                said.append(line)
            yield process, line
        finally:
            process.send_signal(signal.SIGINT)
            said = process.stderr.read()
    assert process.returncode == 0, said


def shift(values, baseline):
    """How far the median has moved from the baseline's, and half of that figure's 95% interval."""
    chance = random.Random(0)

    def resampled(sample):
        return statistics.median(chance.choices(sample, k=len(sample)))

    shifts = [resampled(values) - resampled(baseline) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(shifts, n=40)
    return statistics.median(values) - statistics.median(baseline), (high - low) / 2


def show(what, value, unit="", at_most=None, give_or_take=None):
    line = f"{what}: {value:.2f}{'' if give_or_take is None else f' ± {give_or_take:.2f}'} {unit}"
    if at_most is not None:
        line += f" (target {at_most:.3g}: {'met' if value <= at_most else 'MISSED'})"
    print(line.rstrip(), flush=True)
