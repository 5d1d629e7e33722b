"""The set-ups in which tracing kernels is known to hang a server, or to trip a time-out.

Each function says why and what else to do, or gives "". `attach --url` asks some from outside.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from specprof.collectors.probe.declare import look_up
from specprof.collectors.probe.interruptions import is_interruption

ENGINE_WATCHDOG_S = 300.0  # SGLang and vLLM give up on a step after this in any case
# How long each expert-parallel back end waits for a peer, by SGLang's name or vLLM's.
PEER_TIMEOUTS_S = {
    "mooncake": 10.0,
    "nixl": 30.0,
    "nixl_ep": 30.0,
    "deepep": 100.0,
    "deepep_high_throughput": 100.0,
    "deepep_low_latency": 100.0,
    "deepep_v2": 100.0,
}
BACKEND_SETTINGS = ("moe_a2a_backend", "speculative_moe_a2a_backend", "all2all_backend")
BACKEND_VARIABLE_END = "_ALL2ALL_BACKEND"  # older releases of vLLM have no setting for it
PCIE_TIMEOUT_VARIABLE = "FLASHINFER_PCIE_IPC_TIMEOUT_S"
# CUPTI serves one tool at a time. These are known by a library that they load.
OTHER_TOOLS = {"libToolsInjection": "Nsight", "libcuda-injection": "Nsight", "libproton": "Proton"}
# torch's own reader of CUPTI, in 2.13, 2.14 and from 2.15: its module, and what is set as it runs.
TORCH_MONITORS = {
    "torch.profiler._cupti_monitor": "_monitor_singleton",
    "torch.profiler._cupti.monitor": "CuptiMonitor._instance._subscriber",
    "torch.profiler._cuspy.core": "Cuspy._instance._subscriber",
}
FIRST_SAFE_CUDA = (12, 6)
OR_ESTIMATE = "or estimate the transfer with `linkbench`"


def stall_hazard(
    settings: Mapping[str, Any],
    environment: Mapping[str, str] = os.environ,
    longest_stall_s: float = ENGINE_WATCHDOG_S,
) -> str:
    """Ranks stall for unequal times as tracing starts or stops, while their peers' kernels wait."""
    for waiter, timeout_s, remedy in _peer_timeouts(settings, environment):
        if 0 < timeout_s < longest_stall_s:
            return (
                f"{waiter} gives up on a rank after {timeout_s:g} s, so the stall of tracing "
                f"could crash the server; {remedy}, {OR_ESTIMATE}"
            )
    return ""


def graph_hazard(is_rocm: bool, cuda_version: str | None) -> str:
    """Of torch's profiler in a server that replays graphs."""
    if is_rocm:
        return (
            "on ROCm, torch's profiler can deadlock a server that replays graphs; profile one "
            "that runs without graphs"
        )
    release = re.match(r"(\d+)\.(\d+)", cuda_version or "")
    if release and (int(release[1]), int(release[2])) < FIRST_SAFE_CUDA:
        return (
            f"with CUDA {release[0]}, torch's profiler can hang or crash a server that replays "
            f"graphs; use a torch built for CUDA 12.6 or later, turn graphs off, {OR_ESTIMATE}"
        )
    return ""


def other_tool_hazard() -> str:
    """Of this process. Not every tool subscribes to CUPTI, so CUPTI itself may not refuse us."""
    with open("/proc/self/maps", errors="replace") as maps:
        mapped = maps.read()
    tools = [tool for library, tool in OTHER_TOOLS.items() if library in mapped]
    if any(look_up(sys.modules.get(m), name) is not None for m, name in TORCH_MONITORS.items()):
        tools.append("torch's CUPTI monitor")
    if not tools:
        return ""
    return f"another profiler, {tools[0]}, is loaded in the server; restart the server without it"


def are_graphs_off(settings: Mapping[str, Any]) -> bool:
    """As far as vLLM's or SGLang's settings say."""
    in_each_phase = (settings.get(f"disable_{phase}_cuda_graph") for phase in ("decode", "prefill"))
    return bool(
        settings.get("enforce_eager") or settings.get("disable_cuda_graph") or all(in_each_phase)
    )


def _peer_timeouts(
    settings: Mapping[str, Any], environment: Mapping[str, str]
) -> Iterator[tuple[str, float, str]]:
    """What waits, for how many seconds, and how to be rid of it. 0 is no limit."""
    pcie_s = _seconds(environment.get(PCIE_TIMEOUT_VARIABLE))
    yield "FlashInfer's PCIe all-reduce", pcie_s, f"restart it without {PCIE_TIMEOUT_VARIABLE}"
    if stated_s := _seconds(settings.get("all2all_timeout_seconds")):
        remedy = f"restart it with --all2all-timeout-seconds {ENGINE_WATCHDOG_S:g}"
        yield "the all-to-all back end", stated_s, remedy
        return
    variables = [name for name in environment if name.endswith(BACKEND_VARIABLE_END)]
    for backend in (*map(settings.get, BACKEND_SETTINGS), *map(environment.get, variables)):
        if backend in PEER_TIMEOUTS_S:
            remedy = "profile one with another all-to-all back end"
            yield f"the {backend} back end", PEER_TIMEOUTS_S[backend], remedy


def _seconds(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError) as error:
        if is_interruption(error):
            raise
        return 0.0
