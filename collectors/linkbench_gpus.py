"""Which GPUs `linkbench` may use. A server on one of them would slow down, or run out of memory."""

from __future__ import annotations

from specprof.collectors.nvml import Gpu, NoDriver, bare_uuid, open_driver
from specprof.errors import SpecprofError

MIB = 2**20
# In a container NVML may list no process, so memory and load count too.
BUSY_BYTES, BUSY_PERCENT = 512 * MIB, 10
NEEDED_BYTES = 2048 * MIB  # for a CUDA context, NCCL's buffers and the messages, with room to spare


def choose_gpus(visible: list[str], ranks: int | None, preferred: list[str]) -> list[str]:
    """The GPUs of a recording, if they are all here; or else the first of torch's."""
    preferred = list(dict.fromkeys(bare_uuid(uuid) for uuid in preferred))
    if set(preferred) <= set(visible) and len(preferred) >= (ranks or 2):
        visible = preferred
    if not visible or len(visible) < (ranks or 0):
        raise SpecprofError(
            f"linkbench needs a GPU for each rank, and torch can run NCCL on {len(visible)}. "
            "Lower --ranks, check CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or add "
            "--device cpu."
        )
    return visible[:ranks]


def refuse_if_busy(uuids: list[str], even_if_busy: bool) -> None:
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
            f"{'; '.join(full)}. linkbench takes up to {NEEDED_BYTES // MIB:,} MiB on each, and "
            f"a server there could run out. {elsewhere}."
        )
    if busy and not even_if_busy:
        raise SpecprofError(
            f"{'; '.join(busy)}. linkbench would slow a server there down and take memory that "
            f"it may need, and the latencies would be wrong. {elsewhere}, or add --even-if-busy."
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
