"""The Python functions that host time goes to, as py-spy sampled them."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.model.figure import Absent, Known
from specprof.model.reasons import Why
from specprof.recording.reader import Recording

FEWEST_SAMPLES = 30
MOST_FUNCTIONS = 5
SMALLEST_SHARE = 0.05


@dataclass(frozen=True)
class HostFunction:
    name: str
    file: str  # its base name
    share: Known  # of the host samples, with what it calls, unless that is listed too
    caller: str = ""


@dataclass(frozen=True)
class HostFunctions:
    samples: int  # in host work and sampling, one for each 10 ms
    top: list[HostFunction]  # the largest first; never empty


def top_host_functions(recording: Recording) -> HostFunctions | Absent:
    stored = recording.facts.host_functions
    if not stored:
        return Absent(Why.NEVER_SAMPLED())
    samples = stored.get("samples", 0)
    if samples < FEWEST_SAMPLES:
        problem = stored.get("problem")
        return Absent(Why.STATED(problem) if problem else Why.TOO_FEW_SAMPLES())
    top = [
        HostFunction(each["name"], each["file"], Known(share, Why.STACK_SAMPLES()), each["caller"])
        for each in stored.get("functions", [])
        if SMALLEST_SHARE <= (share := each["samples"] / samples) <= 1
    ]
    top.sort(key=lambda function: -function.share.value)
    if not top:
        return Absent(Why.NO_LARGE_FUNCTION(SMALLEST_SHARE))
    return HostFunctions(samples, top[:MOST_FUNCTIONS])
