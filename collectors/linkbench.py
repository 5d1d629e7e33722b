"""Starting the ranks of `linkbench`, and leaving none behind."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from specprof.errors import SpecprofError
from specprof.recording.facts import plain_text

RANK_MODULE = "specprof.collectors.linkbench_rank"
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "NCCL_RAS_ENABLE": "0",  # its fixed port may be a server's
    "OMP_NUM_THREADS": "1",
}
TUNING = (
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_SHM_DISABLE",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_TOPO_FILE",
    "NCCL_GRAPH_FILE",
)
SHORTEST_LATENCY_US = 0.01  # what is printed; one rank's all-reduce does nothing at all


class Stopped(Exception):
    """The user asked to stop."""


class Torch(NamedTuple):
    version: str
    gpus: list[str]  # the UUIDs of those on which it can run NCCL


class Latencies(NamedTuple):
    method: str
    latency_us: dict[int, float]
    quartiles_us: dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Launcher:
    timeout_s: float
    should_stop: Callable[[], bool] = bool

    def ask_torch(self) -> Torch:
        (answer,) = self._run(1, {}, {}, "Check that `python -c 'import torch'` works.")
        return Torch(answer["torch"], answer["gpus"])

    def measure(self, ranks: int, gpus: list[str], sizes: list[int]) -> Latencies:
        """Without `gpus`, on the CPU. The ranks cannot see any other GPU."""
        plan = {"ranks": ranks, "device": "cuda" if gpus else "cpu", "sizes": sizes}
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{uuid}" for uuid in gpus)}
        hint = "Try fewer --ranks."
        if gpus:
            hint = (
                "Run again with NCCL_P2P_DISABLE=1: if that works, P2P is broken here, as ACS or "
                "an IOMMU can cause. In a container, NCCL needs --shm-size 1g."
            )
        answers = self._run(ranks, plan, visible, hint)
        means_us = np.mean([answer["quartiles_us"] for answer in answers], axis=0)
        low, median, high = means_us.round(2).clip(min=SHORTEST_LATENCY_US).T.tolist()
        return Latencies(
            plain_text(answers[0]["method"]),
            dict(zip(sizes, median, strict=True)),
            dict(zip(sizes, zip(low, high, strict=True), strict=True)),
        )

    def _run(
        self, ranks: int, plan: dict[str, Any], environment: dict[str, str], hint: str
    ) -> list[Any]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-link-")))
            processes: list[subprocess.Popen[bytes]] = []
            stack.callback(_end_all, processes)
            for rank in range(ranks):
                processes.append(_start(folder, rank, plan, environment))
            answers = [folder / f"{rank}.json" for rank in range(ranks)]
            deadline = time.monotonic() + self.timeout_s
            while not all(answer.exists() for answer in answers):
                if self.should_stop():
                    raise Stopped
                if failure := _first_failure(folder, processes):
                    raise SpecprofError(f"{failure}. {hint}")
                if time.monotonic() > deadline:
                    raise SpecprofError(
                        f"torch did not finish in {self.timeout_s:g} s, and was stopped. "
                        f"On a slow machine, raise --timeout. {hint}"
                    )
                time.sleep(0.05)
            return [json.loads(answer.read_text()) for answer in answers]


def nccl_tuning() -> dict[str, str]:
    return {name: plain_text(os.environ[name]) for name in TUNING if name in os.environ}


def _start(
    folder: Path, rank: int, plan: dict[str, Any], environment: dict[str, str]
) -> subprocess.Popen[bytes]:
    # Nothing is imported from the working directory, which stays for paths in NCCL's variables.
    code = "import sys; sys.path[:] = filter(None, sys.path); "
    code += f"from {RANK_MODULE} import main; main()"
    with (folder / f"{rank}.log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-c", code, str(folder), str(rank), json.dumps(plan)],
            env={**os.environ, **ENVIRONMENT, **environment},
            stdin=subprocess.PIPE,  # a rank exits when this closes, as it does if we are killed
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _end_all(processes: list[subprocess.Popen[bytes]]) -> None:
    """All are killed before any is awaited: one may be stuck in the driver, waiting for another."""
    for process in processes:
        process.kill()
    for process in processes:
        process.communicate()


def _first_failure(folder: Path, processes: list[subprocess.Popen[bytes]]) -> str:
    codes = {rank: p.returncode for rank, p in enumerate(processes) if p.poll() is not None}
    if not codes:
        return ""
    rank = min(codes, key=codes.__getitem__)  # one that a signal ended made the others fail
    lines = (folder / f"{rank}.log").read_text(errors="replace").splitlines()
    code = codes[rank]
    ending = f"it was ended by signal {-code}" if code < 0 else f"it exited with {code}"
    cause = next((line for line in reversed(lines) if "Error: " in line), ending)
    return f"rank {rank} of linkbench failed: {plain_text(cause).rstrip('. ')}"
