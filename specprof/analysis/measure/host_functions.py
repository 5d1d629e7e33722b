"""The Python functions that host time goes to, as py-spy sampled them."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.recording.reader import Recording

FEWEST_SAMPLES = 30
MOST_FUNCTIONS = 5
SMALLEST_SHARE = 0.05
NEVER_SAMPLED = (
    "py-spy runs only while specprof records a Python server by its pid, "
    "and only once host work and sampling are measured to be large"
)
TOO_FEW_SAMPLES = "py-spy took too few samples in host time: record for longer, under traffic"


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
    samples = stored.get("samples", 0)
    if samples < FEWEST_SAMPLES:
        return stored.get("problem") or TOO_FEW_SAMPLES
    top = [
        HostFunction(each["name"], each["file"], share, each["caller"])
        for each in stored.get("functions", [])
        if SMALLEST_SHARE <= (share := each["samples"] / samples) <= 1
    ]
    top.sort(key=lambda function: -function.share)
    if not top:
        return f"no function has {SMALLEST_SHARE:.0%} of py-spy's samples in host time"
    return HostFunctions(samples, top[:MOST_FUNCTIONS])
