"""One rank of `linkbench`, as a process of its own."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

ROUNDS = 15
MOST_CALLS = {"cuda": 50, "cpu": 4}  # in a round
ROUND_BYTES = 2**22  # larger messages take fewer calls

Round = Callable[[], float]  # gives the µs of one call


def measure(store: str, device: str, sizes: list[int]) -> dict[str, Any]:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, store, rank=rank, world_size=ranks)
    _check_sum(device, ranks)
    # Zeros stay zeros however often they are summed.
    buffer = torch.zeros(-(-max(sizes) // 2), dtype=torch.float16, device=device)
    prepare = _graph_round if device == "cuda" else _eager_round
    rounds = [
        prepare(_message(buffer, size), min(max(ROUND_BYTES // size, 2), MOST_CALLS[device]))
        for size in sizes
    ]
    # The sizes take turns, so that a disturbance does not look like a cliff. The first turn warms.
    turns = [[run() for run in rounds] for _ in range(1 + ROUNDS)][1:]
    if device == "cuda":
        version = ".".join(map(str, torch.cuda.nccl.version()))
        method = f"NCCL {version} in a CUDA graph, {torch.cuda.get_device_name(rank)}"
    else:
        method = "gloo over loopback"
    return {
        "method": f"{method}, torch {torch.__version__}; medians of {ROUNDS} rounds",
        "quartiles_us": [statistics.quantiles(times) for times in zip(*turns, strict=True)],
    }


def _message(buffer: Any, size_bytes: int) -> Any:
    if size_bytes % 2:
        return buffer.view(torch.uint8)[:size_bytes]
    if size_bytes % 4 == 0 and not buffer.is_cuda:  # a CPU would time its slow half-precision sums
        return buffer[: size_bytes // 2].view(torch.float32)
    return buffer[: size_bytes // 2]


def _check_sum(device: str, ranks: int) -> None:
    ones = torch.ones(256, device=device)
    dist.all_reduce(ones)
    if not bool((ones == ranks).all()):
        raise RuntimeError("an all-reduce gave a wrong sum, so the link corrupts data")


def _eager_round(message: Any, calls: int) -> Round:
    def run() -> float:
        dist.all_reduce(message)  # brings the ranks into step
        started_ns = time.perf_counter_ns()
        for _ in range(calls):
            dist.all_reduce(message)
        return (time.perf_counter_ns() - started_ns) / calls / 1000

    return run


def _graph_round(message: Any, calls: int) -> Round:
    dist.all_reduce(message)  # NCCL sets up a size's connections at its first use
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Under the default mode, a query by NCCL's watchdog thread would break the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        for _ in range(calls):
            dist.all_reduce(message)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def run() -> float:
        graph.replay()  # brings the ranks into step, and hides the launch of the next
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / calls * 1000

    return run


def main() -> None:
    answer = measure(**json.loads(sys.argv[1]))
    print(f"\nanswer: {json.dumps(answer)}", flush=True)
    sys.stdin.read()  # the other ranks may still need this one
