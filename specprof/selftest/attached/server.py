"""One rank of a speculative loop that replays CUDA graphs, and times itself by synchronising.

It is run as a script and imports nothing of specprof, like a user's server. Its work is spins of a
known length. It answers each line of JSON on its input. usage: server.py STORE_URL
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import select
import signal
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

DRAFTS, DRAFT_LAYERS = 3, 8
VERIFY_BLOCKS, BLOCK_LAYERS = 4, 16  # an all-reduce ends each block
LAYER_US, SAMPLE_US = 100, 500
LAG_US = 500  # of the last rank, ahead of each all-reduce of verify
HIDDEN_SIZE = 4096
CALLS_IN_A_ROW = 50
TIMED_CYCLES = 20_000_000
PR_SET_PTRACER = 0x59616D61

Work = Callable[[], object]


def synchronised_us(work: Work, repeats: int = 1, rounds: int = 5) -> float:
    """The best round. Repeats hide the launch and the wait for the device."""

    def one_round() -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / repeats * 1e6

    return min(one_round() for _ in range(rounds))


def spinner() -> Callable[[float], None]:
    """Launches a `spin_kernel` of so many µs."""
    # An idle GPU takes a moment to raise its clock, so there are many rounds.
    timed_us = synchronised_us(lambda: torch.cuda._sleep(TIMED_CYCLES), rounds=30)
    cycles_per_us = TIMED_CYCLES / timed_us
    return lambda length_us: torch.cuda._sleep(round(length_us * cycles_per_us))


def captured(work: Work) -> Any:
    work()  # kernels are loaded, and NCCL connects, at their first use
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Under the default mode, a query by NCCL's watchdog thread would break the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph


class SpinEngine:
    draft_depth, hidden_size = DRAFTS, HIDDEN_SIZE

    def __init__(self, rank: int, ranks: int) -> None:
        self.steps = 0
        self._has_peers = ranks > 1
        self._lags = self._has_peers and rank == ranks - 1
        # Zeros stay zeros however often they are summed.
        self._hidden = torch.zeros(DRAFTS + 1, HIDDEN_SIZE, dtype=torch.float16, device="cuda")
        self._residual = torch.zeros_like(self._hidden)
        self._spin = spinner()
        self._step_ends, self._waited_s = [torch.cuda.Event() for _ in range(2)], 0.0
        self._draft = captured(lambda: self._block(DRAFT_LAYERS, lags=False))
        self._verify = captured(self._target_pass)
        if self._has_peers:
            self._calls = captured(self._calls_in_a_row)

    def draft(self) -> None:
        for _ in range(DRAFTS):
            self._draft.replay()

    def verify(self) -> None:
        self._verify.replay()

    def sample(self) -> None:
        self._spin(SAMPLE_US)
        self._all_reduce()

    def launch_step(self) -> None:
        self.steps += 1
        self._all_reduce()  # in no phase, like sending a batch to the ranks
        self.draft()
        self.verify()
        self.sample()
        self._step_ends[self.steps % 2].record()

    def take_result(self, step: int) -> int:
        """Gives the accepted tokens, once the GPU has ended that step."""
        began = time.perf_counter()
        self._step_ends[step % 2].synchronize()
        self._waited_s = time.perf_counter() - began
        return step % (DRAFTS + 1)

    def rest(self) -> None:
        """The adapter's sign that no request is waiting."""

    def run(self, steps: int) -> dict[str, Any]:
        """Like an engine, it launches a step before it takes the result of the last."""
        accepted, steps_s, hosts_s = 0, [], []
        first_began = time.perf_counter()
        self.launch_step()
        for _ in range(steps - 1):
            began = time.perf_counter()
            self.launch_step()
            accepted += self.take_result(self.steps - 1)
            steps_s.append(time.perf_counter() - began)
            hosts_s.append(steps_s[-1] - self._waited_s)
        accepted += self.take_result(self.steps)
        mean_s = (time.perf_counter() - first_began) / steps
        self.rest()
        return {
            "steps": steps,
            "accepted": accepted,
            "mean_ms": mean_s * 1000,
            "median_ms": statistics.median(steps_s) * 1000,
            "host_us": statistics.median(hosts_s) * 1e6,
        }

    def launches(self) -> dict[str, Any]:
        """What a step launches in each phase."""
        verify_spins = VERIFY_BLOCKS * (BLOCK_LAYERS + 1 if self._lags else BLOCK_LAYERS)
        all_reduces = {"draft": DRAFTS, "verify": VERIFY_BLOCKS, "sample": 1}
        return {
            "spins": {"draft": DRAFTS * DRAFT_LAYERS, "verify": verify_spins, "sample": 1},
            "all_reduces": all_reduces if self._has_peers else {},
            "draft_replays": DRAFTS,
        }

    def truth(self) -> dict[str, float]:
        # Each round is long, since the ranks do not start it at quite the same moment.
        truth = {
            "draft_ms": synchronised_us(self.draft, repeats=16) / 1000,
            "verify_ms": synchronised_us(self.verify, repeats=8) / 1000,
            "sample_ms": synchronised_us(self.sample, repeats=80) / 1000,
        }
        # The GPU's clock may have changed since the spins were sized.
        pace = synchronised_us(lambda: self._spin(20_000)) / 20_000
        truth["spin_ms"] = pace * LAYER_US / 1000
        if self._has_peers:
            truth["lag_ms"] = pace * VERIFY_BLOCKS * LAG_US / 1000 if self._lags else 0
            call_us = synchronised_us(self._calls.replay, 4) / CALLS_IN_A_ROW
            truth["transfer_ms"] = VERIFY_BLOCKS * call_us / 1000
        return truth

    def _target_pass(self) -> None:
        self._residual.copy_(self._hidden)  # a copy node, which real graphs have too
        for _ in range(VERIFY_BLOCKS):
            self._block(BLOCK_LAYERS, self._lags)

    def _block(self, layers: int, lags: bool) -> None:
        for _ in range(layers):
            self._spin(LAYER_US)
            self._hidden.add_(self._residual)
        if lags:
            self._spin(LAG_US)
        self._all_reduce()

    def _calls_in_a_row(self) -> None:
        for _ in range(CALLS_IN_A_ROW):
            self._all_reduce()

    def _all_reduce(self) -> None:
        if self._has_peers:
            dist.all_reduce(self._hidden)


def answer(value: object) -> None:
    print(f"\nanswer: {json.dumps(value)}", flush=True)


def show_stack_on_request() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)


def start() -> SpinEngine:
    show_stack_on_request()
    # Where Yama allows only a parent to trace, extend that to the self-test's other children.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.cuda.set_device(rank % torch.cuda.device_count())
    if ranks > 1:
        dist.init_process_group("nccl", sys.argv[1], rank=rank, world_size=ranks)
    return SpinEngine(rank, ranks)


def serve(engine: SpinEngine) -> None:
    answer(engine.launches())
    while True:
        if select.select([sys.stdin], [], [], 0.02)[0]:  # an engine's loop never blocks for good
            question = json.loads(sys.stdin.readline())
            answer(engine.run(question["steps"]) if "steps" in question else engine.truth())


if __name__ == "__main__":
    engine = start()
    serve(engine)
