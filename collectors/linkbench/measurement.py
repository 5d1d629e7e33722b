"""Choosing the GPUs of `linkbench`, and averaging what its ranks measure."""

from __future__ import annotations

import json
import os
from collections.abc import Callable

import numpy as np

from specprof.collectors.hardware.nvml import bare_uuid
from specprof.collectors.jobs.gpus import only_these
from specprof.collectors.jobs.job import Exited, Overdue, main_of, new_job
from specprof.errors import SpecprofError
from specprof.model.link import LinkMeasurement, LinkTable
from specprof.redaction import shareable_text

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


def measure(
    ranks: int,
    gpus: list[str],
    sizes: list[int],
    timeout_s: float,
    should_stop: Callable[[], bool] = bool,
) -> LinkMeasurement:
    """Without `gpus`, on the CPU."""
    device, hint = "cuda" if gpus else "cpu", "Try fewer --ranks."
    if gpus:
        hint = (
            "Run again with NCCL_P2P_DISABLE=1: if that works, P2P is broken here, as ACS or "
            "an IOMMU can cause. In a container, NCCL needs --shm-size 1g."
        )
    with new_job(timeout_s, should_stop) as job:
        store = (job.folder / "store").as_uri()
        plan = json.dumps({"store": store, "device": device, "sizes": sizes})
        command = main_of("specprof.collectors.linkbench.rank", plan)
        job.start_ranks(command, [only_these(gpus)] * ranks)
        try:
            answers = job.answers()
        except Exited as exited:
            raise SpecprofError(
                f"{exited.name} of linkbench failed: {exited.cause}. {hint}"
            ) from None
        except Overdue:
            raise SpecprofError(
                f"torch did not finish in {timeout_s:g} s, and was stopped. "
                f"On a slow machine, raise --timeout. {hint}"
            ) from None
    means_us = np.mean([answer["quartiles_us"] for answer in answers], axis=0)
    low, median, high = means_us.round(2).clip(min=SHORTEST_LATENCY_US).T.tolist()
    tuning = {name: shareable_text(os.environ[name]) for name in TUNING if name in os.environ}
    return LinkMeasurement(
        LinkTable(dict(zip(sizes, median, strict=True)), "linkbench", ranks, device),
        dict(zip(sizes, zip(low, high, strict=True), strict=True)),
        shareable_text(answers[0]["method"]),
        tuning if gpus else {},
    )
