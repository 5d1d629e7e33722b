"""Which GPUs a job may use. A server on one of them would slow down, or run out of memory."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from specprof.collectors.hardware.nvml import Gpu, NoDriver, open_driver
from specprof.collectors.jobs.job import Exited, Overdue, main_of, new_job
from specprof.errors import SpecprofError

MIB = 2**20
# In a container NVML may list no process, so memory and load count too.
BUSY_BYTES, BUSY_PERCENT = 512 * MIB, 10
NEEDED_BYTES = 2048 * MIB  # for a CUDA context, NCCL's buffers and the messages, with room to spare


class Torch(NamedTuple):
    version: str
    cuda: str | None
    cupti: str | None  # its API version
    nccl: str | None
    gpus: list[str]  # the UUIDs of those on which it can run NCCL
    gpu_names: list[str]


def ask_torch(timeout_s: float, should_stop: Callable[[], bool]) -> Torch:
    check = "Check that `python -c 'import torch'` works."
    with new_job(timeout_s, should_stop) as job:
        job.start_ranks(main_of("specprof.collectors.jobs.survey"), [{}])
        try:
            return Torch(**job.answers()[0])
        except Exited as exited:
            raise SpecprofError(f"torch did not start: {exited.cause}. {check}") from None
        except Overdue:
            raise SpecprofError(
                f"torch did not start in {timeout_s:g} s. "
                f"On a slow machine, raise --timeout. {check}"
            ) from None


def only_these(uuids: list[str]) -> dict[str, str]:
    """The environment in which a rank sees no other GPU."""
    instances = []
    with suppress(NoDriver), open_driver() as driver:
        instances = [uuid for gpu in driver.gpus for uuid in gpu.mig_uuids()]
    names = (f"MIG-{uuid}" if uuid in instances else f"GPU-{uuid}" for uuid in uuids)
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def refuse_if_busy(uuids: list[str], even_if_busy: bool, job_name: str) -> None:
    try:
        with open_driver() as driver:
            gpus = [gpu for gpu in driver.gpus if gpu.uuid in uuids]
            full = [line for gpu in gpus if (line := _lack_of_room(gpu))]
            busy = [f"GPU {gpu.index} {use}" for gpu in gpus if (use := _use(gpu))]
            if len(gpus) < len(uuids):
                busy.append("NVML does not list every GPU, so one may be in use")
    except NoDriver as reason:
        full, busy = [], [f"{reason}, so the GPUs may be in use"]
    elsewhere = "Stop the server, or choose idle GPUs with CUDA_VISIBLE_DEVICES"
    if full:
        raise SpecprofError(
            f"{'; '.join(full)}. {job_name} takes up to {NEEDED_BYTES // MIB:,} MiB on each, and "
            f"a server there could run out. {elsewhere}."
        )
    if busy and not even_if_busy:
        raise SpecprofError(
            f"{'; '.join(busy)}. {job_name} would slow a server there down and take memory that "
            f"it may need, and the times would be wrong. {elsewhere}, or add --even-if-busy."
        )


def _use(gpu: Gpu) -> str:
    pids, memory, busy_percent = gpu.bytes_by_pid(), gpu.memory(), gpu.busy_percent()
    if pids:
        return f"is used by process {min(pids)}"
    if memory is None:
        return "does not tell whether it is in use"
    if memory.used_bytes > BUSY_BYTES:
        return f"has {memory.used_bytes // MIB:,} MiB in use"
    return f"is {busy_percent}% busy" if (busy_percent or 0) >= BUSY_PERCENT else ""


def _lack_of_room(gpu: Gpu) -> str:
    memory = gpu.memory()
    if memory is None or memory.free_bytes >= NEEDED_BYTES:
        return ""
    return f"GPU {gpu.index} has only {memory.free_bytes // MIB:,} MiB free"
