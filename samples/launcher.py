"""Starting the ranks of the sample server, and leaving nothing behind."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from specprof.errors import SpecprofError
from specprof.recording.facts import plain_text

ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "USE_HUB_KERNELS": "0",
}


@dataclass(frozen=True)
class RunningServer:
    pids: list[int]  # by rank
    port: int


def sample_command(model: str, link_delay_ms: float) -> list[str]:
    script = str(Path(__file__).with_name("server.py"))
    return [sys.executable, script, f"--model={model}", f"--link-delay-ms={link_delay_ms}"]


@contextmanager
def running_server(
    command: list[str],
    ranks: int,
    should_stop: Callable[[], bool] = bool,
    environment: dict[str, str] = ENVIRONMENT,
) -> Iterator[RunningServer | None]:
    """Gives None if asked to stop before the server is ready. Ranks also end if we are killed."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-demo-")))
        shared = {
            **os.environ,
            **environment,
            "WORLD_SIZE": str(ranks),
            "SAMPLE_FOLDER": str(folder),
        }
        processes = []
        for rank in range(ranks):
            with (folder / f"{rank}.log").open("w") as log:
                process = subprocess.Popen(
                    command,
                    env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for specprof, which detaches first
                )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while not (folder / "port").exists():
            if should_stop():
                yield None
                return
            for rank, process in enumerate(processes):
                if process.poll() is not None:
                    raise _failure((folder / f"{rank}.log").read_text(errors="replace"))
            time.sleep(0.1)
        yield RunningServer([p.pid for p in processes], int((folder / "port").read_text()))


def _failure(log: str) -> SpecprofError:
    lines = log.strip().splitlines() or ["it printed nothing"]
    cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
    return SpecprofError(
        f"the sample server did not start: {plain_text(cause)}\n"
        "It needs to download its model once, or --model with a folder that holds one."
    )
