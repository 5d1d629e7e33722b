"""vLLM's processes where Ray started them. Their parent is Ray's, and so are their titles."""

from __future__ import annotations

import psutil

from specprof.collectors.probe.declare import Signature
from specprof.collectors.processes import command_line

# Ray sets a title for each call. These two calls never return, and come after the loading.
RANK_TITLE = r"ray::RayWorkerProc\.run\b"
HEAD_TITLE = r"ray::\w*EngineCoreActor\.run\b"
# The older executor's workers run the model from a compiled graph, past the probe's hooks.
OLDER_RANK_TITLE = r"ray::RayWorkerWrapper\b"
OLDER_EXECUTOR = (
    "this vLLM's older Ray executor runs its workers where specprof cannot hook them, so only "
    "its scheduler is recorded"
)


def is_actor(process: psutil.Process) -> bool:
    return command_line(process).startswith("ray::")


def with_ray_actors(vllm: Signature) -> Signature:
    return vllm._replace(
        rank_title=f"{vllm.rank_title}|{RANK_TITLE}",
        head_title=f"{vllm.head_title}|{HEAD_TITLE}",
        helper_title=f"{vllm.helper_title}|{OLDER_RANK_TITLE}|ray::RayWorkerProc",
    )
