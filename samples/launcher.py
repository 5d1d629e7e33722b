"""Starting the sample server."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from specprof.collectors.jobs.job import Exited, Job, Stopped, new_job
from specprof.errors import SpecprofError

ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}


@dataclass(frozen=True)
class RunningServer:
    job: Job
    port: int

    @property
    def pids(self) -> list[int]:
        return [rank.pid for rank in self.job.ranks]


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
    with new_job(should_stop=should_stop) as job:
        job.start_ranks(command, [{**environment, "SAMPLE_FOLDER": str(job.folder)}] * ranks)
        port, server = job.folder / "port", None
        try:
            job.wait_until(port.exists)
            server = RunningServer(job, int(port.read_text()))
        except Stopped:
            pass
        except Exited as exited:
            raise SpecprofError(
                f"the sample server did not start: {exited.cause}.\n"
                "It needs to download its model once, or --model with a folder that holds one."
            ) from None
        yield server
