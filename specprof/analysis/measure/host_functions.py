"""The Python functions that host time goes to, as py-spy sampled them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

from specprof.recording.reader import Recording

FEWEST_SAMPLES = 30
MOST_FUNCTIONS = 5
SMALLEST_SHARE = 0.05
NEVER_SAMPLED = (
    "py-spy runs only while specprof records a Python server by its pid, "
    "and only once host work and sampling are measured to be large"
)


@dataclass(frozen=True)
class HostFunction:
    name: str
    file: str  # its base name
    share: float  # of the host samples, with what it calls, unless that is listed too
    caller: str = ""


@dataclass(frozen=True)
class HostFunctions:
    """Shares of a sample, and so estimates."""

    samples: int  # in host work and sampling, one for each 10 ms
    top: list[HostFunction]  # the largest first; never empty


def top_host_functions(recording: Recording) -> HostFunctions | str:
    """Or why they are not measured, and how to get them."""
    stored = recording.facts.host_functions
    if not stored:
        return NEVER_SAMPLED
    samples, functions, problem = map(stored.get, ("samples", "functions", "problem"))
    if not _is_count(samples) or samples < FEWEST_SAMPLES:
        if problem and isinstance(problem, str):
            return problem
        return "py-spy took too few samples in host time: record for longer, under traffic"
    found = [_function(item, samples) for item in functions] if isinstance(functions, list) else []
    top = [function for function in found if function and function.share >= SMALLEST_SHARE]
    top.sort(key=lambda function: -function.share)
    if not top:
        return f"no function has {SMALLEST_SHARE:.0%} of py-spy's samples in host time"
    return HostFunctions(samples, top[:MOST_FUNCTIONS])


def _function(item: object, all_samples: int) -> HostFunction | None:
    if not isinstance(item, dict):
        return None
    name, file, caller, samples = map(item.get, ("name", "file", "caller", "samples"))
    is_named = isinstance(name, str) and isinstance(file, str) and isinstance(caller, str)
    if not is_named or not _is_count(samples) or samples > all_samples:
        return None
    return HostFunction(str(name), str(file), samples / all_samples, str(caller))


def _is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and value >= 0
