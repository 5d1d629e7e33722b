"""A process that says which torch there is, and which GPUs it can run NCCL on."""

from __future__ import annotations

import json
from ctypes import byref, c_uint32

from specprof.collectors.probe.libraries import loaded_library


def main() -> None:
    """Reading a GPU's properties makes no context on it, and so takes none of its memory."""
    import torch
    import torch.distributed as dist

    has_nccl = bool(torch.version.cuda) and dist.is_available() and dist.is_nccl_available()
    count = torch.cuda.device_count() if has_nccl and torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_properties(n) for n in range(count)]
    answer = {
        "version": torch.__version__,
        "cuda": torch.version.cuda,
        "cupti": _cupti_version(torch.version.cuda) if count else None,
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if count else None,
        "gpus": [str(gpu.uuid) for gpu in gpus],
        "gpu_names": [gpu.name for gpu in gpus],
    }
    print(f"\nanswer: {json.dumps(answer)}", flush=True)


def _cupti_version(cuda: str) -> str | None:
    cupti, version = loaded_library(f"libcupti.so.{cuda.partition('.')[0]}"), c_uint32()
    return None if cupti is None or cupti.cuptiGetVersion(byref(version)) else str(version.value)
