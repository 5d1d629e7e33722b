"""Starting the self-test's server, and running it before, during and after a `specprof attach`."""

from __future__ import annotations

import os
import re
import sys
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from specprof.collectors.jobs.gpus import only_these
from specprof.collectors.jobs.job import Job, main_of
from specprof.recording.reader import Recording
from specprof.session.recordings import read_recording

HERE = Path(__file__).parent
ATTACH, RECORDING = "attach", "recording.specprof"
BURST_STEPS = 20
PLAIN_STRETCHES = 3
STRETCH_STEPS, SHARED_STRETCH_STEPS = 80, 40  # ranks that take turns on a GPU step slowly
SETTLING_STRETCHES = 5  # in which continuous kernels find their share
ORDER_S = 0.5  # for every rank to have the order for a burst
WANTED_WINDOWS, LONGEST_TRACING_S = 4, 10.0
# NCCL refuses two ranks on one GPU only within a host, so each poses as a host of its own.
OVER_LOOPBACK = {"NCCL_NET": "Socket", "NCCL_MNNVL_ENABLE": "0", "NCCL_NVLS_ENABLE": "0"}


class Method(Enum):
    """The value is for `--kernels`."""

    EVENTS = ""
    BURST = str(BURST_STEPS)
    CONTINUOUS = "continuous"


class Placement(NamedTuple):
    gpus: list[str]
    ranks: int

    @property
    def is_shared(self) -> bool:
        """The ranks take turns on one GPU, so no time means anything."""
        return self.ranks > len(self.gpus)


class StepStretch(NamedTuple):
    """Steps without a pause, as the first rank counted and timed them."""

    steps: int
    accepted: int
    mean_ms: float
    median_ms: float
    host_us: float  # of the median step, without its wait for the GPU


@dataclass(frozen=True)
class Experiment:
    method: Method
    placement: Placement
    recording: Recording
    launches: list[dict[str, Any]]  # by rank
    truth_ms: dict[str, float]  # means over the ranks, before and after. Empty on a shared GPU
    before: list[StepStretch]
    during: list[StepStretch]
    after: list[StepStretch]


def run_experiment(job: Job, method: Method, placement: Placement) -> Experiment:
    def stretches(count: int) -> list[StepStretch]:
        steps = SHARED_STRETCH_STEPS if placement.is_shared else STRETCH_STEPS
        return [StepStretch(**job.ask({"steps": steps})[0]) for _ in range(count)]

    def truths() -> list[dict[str, float]]:
        return [] if placement.is_shared else job.ask({"truth": True})

    launches = _start_server(job, placement)
    job.ask({"steps": 5})  # the first steps load kernels
    plain_stretches = 0 if placement.is_shared else PLAIN_STRETCHES
    measured, before = truths(), stretches(plain_stretches)
    _attach(job, method)
    during = stretches(plain_stretches or 1)
    if method is Method.BURST:
        while not _has_said(job, r"burst: (\d+ steps measured|not measured)"):
            during += stretches(1)
    if method is Method.CONTINUOUS:
        deadline = time.monotonic() + LONGEST_TRACING_S
        during += stretches(1 if placement.is_shared else SETTLING_STRETCHES)
        while time.monotonic() < deadline and not _has_traced_enough(job.folder / RECORDING):
            during += stretches(1)
    job.interrupt(ATTACH)
    after = stretches(plain_stretches or 1)  # on a shared GPU, to see that it still serves
    if method is Method.EVENTS:  # tracing may leave the server slower
        measured += truths()
    truth_ms = {name: fmean(each[name] for each in measured) for name in next(iter(measured), ())}
    recording = read_recording(job.folder / RECORDING)
    return Experiment(method, placement, recording, launches, truth_ms, before, during, after)


def _start_server(job: Job, placement: Placement) -> list[Any]:
    own = only_these(placement.gpus) | {"TMPDIR": str(job.folder)}
    own["NCCL_DEBUG"] = os.environ.get("NCCL_DEBUG", "WARN")  # so that a kept log has the cause
    by_rank = [own] * placement.ranks
    if placement.is_shared:
        hosts = ({"NCCL_HOSTID": f"specprof-{rank}"} for rank in range(placement.ranks))
        by_rank = [own | OVER_LOOPBACK | host for host in hosts]
    store = (job.folder / "store").as_uri()
    job.start_ranks([sys.executable, str(HERE / "server.py"), store], by_rank)
    return job.answers()


def _attach(job: Job, method: Method) -> None:
    arguments = ["attach", "--headless", "--pid", str(job.ranks[0].pid)]
    arguments += ["--adapter", str(HERE / "selftest_adapter.py"), "-o", str(job.folder / RECORDING)]
    if method.value:
        arguments += ["--kernels", method.value]
    job.start(ATTACH, main_of("specprof.cli", *arguments), {"TMPDIR": str(job.folder)})
    job.wait_until(lambda: _has_said(job, "recording "))
    if method is Method.BURST:  # a pause ends it, so it must start early in a stretch
        job.wait_until(lambda: _has_said(job, "burst: "))
        time.sleep(ORDER_S)


def _has_said(job: Job, start: str) -> bool:
    return bool(re.search(f"^{start}", job.log(ATTACH), re.MULTILINE))


def _has_traced_enough(path: Path) -> bool:
    facts = read_recording(path).facts.continuous
    has_figures = facts.get("windows", 0) >= WANTED_WINDOWS and "cost" in facts
    return has_figures or bool(facts.get("problem"))
