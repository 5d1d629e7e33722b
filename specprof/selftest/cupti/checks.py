"""Starting each trial of CUPTI, and judging its figures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from specprof.collectors.jobs.gpus import only_these
from specprof.collectors.jobs.job import Job, main_of
from specprof.collectors.probe.tap.gpu_memory import MIB, MOST_TAKEN_BYTES
from specprof.selftest.results import SelfTestCheck, judged, noted

MOST_COST_WHILE_OFF = 0.01
MOST_WAITS = 2  # a process that is paused for a moment looks as if it had waited
CALLS = {"switch_on": "switching on", "switch_off": "switching off"}


def check_cost(gpu: str, job: Job) -> Iterator[SelfTestCheck]:
    cost = _trial(job, gpu, "cost")
    stall = {name: cost[name] for name in ("start_ms", "first_replay_ms")}
    detail = "{start_ms:,.1f} ms to start CUPTI, and {first_replay_ms:,.1f} ms for the first replay"
    yield noted("first stall", detail.format(**stall), **stall)
    for state, name in {"on": "on", "on_again": "on again"}.items():
        yield noted(name, _slowdowns(cost, state), graphs=cost[state], before=cost["before"])
    for state, name in {"off": "off", "off_again": "off again", "detached": "detached"}.items():
        yield judged(name, _is_free(cost, state), _slowdowns(cost, state), graphs=cost[state])
    (profile,) = job.answers()
    detail = "afterwards, torch's sees {seen:,} of {launched:,} kernels".format(**profile)
    yield judged("profiler", profile["seen"] >= profile["launched"] / 2, detail, **profile)


def check_windows(gpu: str, job: Job) -> Iterator[SelfTestCheck]:
    trial = _trial(job, gpu, "windows")
    waits, watched = trial["waits"], trial["watched"]
    yield _ids("ids", trial)
    by_call = {call: waits.get(call, 0) for call in CALLS}
    listed = ", ".join(f"{CALLS[call]} in {count}" for call, count in by_call.items())
    detail = f"of {watched} windows, the GPU was awaited by {listed}"
    yield judged("hidden waits", max(by_call.values()) <= MOST_WAITS, detail, **by_call)
    launches = waits.get("launch", 0)
    detail = f"traced launches outlasted the GPU's earlier work in {launches} of {watched} windows"
    yield noted("launches", detail, windows=launches)
    flushes = waits.get("flush", 0)
    detail = f"a flush waited for the GPU in {flushes} of {watched} windows"
    yield noted("flushes", detail, windows=flushes)
    yield _ids("later attach", job.answers()[0])


def check_leak(gpu: str, job: Job) -> Iterator[SelfTestCheck]:
    leak = _trial(job, gpu, "leak")
    is_sound = leak["timed"] >= leak["launched"] and not leak["untimed"]
    is_sound &= leak["taken_bytes"] <= MOST_TAKEN_BYTES
    yield judged("leak", is_sound, _leaked(leak), **leak)


def check_leak_without_copies(gpu: str, job: Job) -> Iterator[SelfTestCheck]:
    """specprof never traces this way. It shows whether tracing copies is what stops the leak."""
    leak = _trial(job, gpu, "leak-without-copies")
    yield noted("leak", _leaked(leak), **leak)


def _trial(job: Job, gpu: str, name: str) -> Any:
    job.start_ranks(main_of("specprof.selftest.cupti.trials", name), [only_these([gpu])])
    return job.answers()[0]


def _ids(name: str, trial: dict[str, Any]) -> SelfTestCheck:
    counts, true = trial["counts"], trial["true"]
    wrong = [at for at, found in enumerate(counts) if found != true]
    detail = (
        f"each kernel has its launch's id in {len(counts) - len(wrong)} of {len(counts)} windows"
    )
    if wrong:
        detail += f"; window {wrong[0] + 1} has {counts[wrong[0]]} kernels for {true}"
    return judged(name, not wrong, detail, wrong=wrong)


def _slowdowns(cost: dict[str, Any], state: str) -> str:
    return "; ".join(
        f"{now['replay_us'] / before['replay_us'] - 1:+.1%} at {now['kernel_us']} µs a kernel "
        f"(launch {now['launch_us'] - before['launch_us']:+,.0f} µs)"
        for now, before in zip(cost[state], cost["before"], strict=True)
    )


def _is_free(cost: dict[str, Any], state: str) -> bool:
    """The two measurements from before CUPTI started show how much of a difference is noise."""
    for rows in zip(cost[state], cost["before"], cost["before_again"], strict=True):
        now_us, *before_us = (row["replay_us"] for row in rows)
        if now_us > max(before_us) * (1 + MOST_COST_WHILE_OFF):
            return False
    return True


def _leaked(leak: dict[str, int]) -> str:
    return (
        f"of {leak['launched']:,} kernels, {leak['timed']:,} have valid times and "
        f"{leak['untimed']:,} do not; tracing took {leak['taken_bytes'] // MIB:,} MiB of GPU memory"
    )
