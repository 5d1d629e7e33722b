"""vLLM's processes where Ray started them. Their parent is Ray's, and so are their titles."""

from __future__ import annotations

import psutil

from specprof.collectors.processes import command_line

# The older executor's workers run the model from a compiled graph, past the probe's hooks.
OLDER_RANK_TITLE = r"ray::RayWorkerWrapper\b"
OLDER_EXECUTOR = (
    "this vLLM's older Ray executor runs its workers where specprof cannot hook them, so only "
    "its scheduler is recorded"
)


def is_actor(process: psutil.Process) -> bool:
    return command_line(process).startswith("ray::")
