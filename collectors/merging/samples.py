"""What each node sampled beside its steps, by the merged steps and on their clock."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from specprof.collectors.hardware.nodes import joined_samples
from specprof.collectors.merging.node_recordings import NodeRecording
from specprof.collectors.merging.replica_parts import Replica, ReplicaPart
from specprof.model.tables import Rows, Tables, as_rows, chosen
from specprof.records import ABSENT


def merge_samples(recordings: Sequence[NodeRecording], replicas: Sequence[Replica]) -> Tables:
    parts = [part for replica in replicas for part in replica]
    of_gpus = [
        _of_gpus(next(part for part in parts if part.recording is each), position)
        for position, each in enumerate(recordings)
    ]
    return {"gpu_samples": _by_step(of_gpus), "cpu_samples": _by_step(list(map(_of_cpus, parts)))}


def _of_gpus(part: ReplicaPart, node_position: int) -> Rows:
    samples = part.recording.table("gpu_samples")
    samples["step"] = part.merged_steps[part.nearest_used(samples["step"])]
    rows = as_rows("gpu_samples", samples)
    return joined_samples(rows, node_position, part.recording.clock_offset_ns)


def _of_cpus(part: ReplicaPart) -> Rows:
    samples = part.recording.table("cpu_samples")
    is_scheduler = (samples["rank"] == ABSENT) & (samples["replica"] == part.replica)
    samples = chosen(samples, is_scheduler | np.isin(samples["rank"], part.own_ranks))
    at, ranks = part.nearest_used(samples["step"]), samples["rank"]
    merged = {
        "step": part.merged_steps[at],
        "at_ns": samples["at_ns"] - part.offsets_ns[at],
        "rank": np.where(ranks == ABSENT, ABSENT, part.merged_ranks(ranks)),
        "replica": np.full_like(ranks, part.replica),
    }
    return as_rows("cpu_samples", samples | merged)


def _by_step(arrays: list[Rows]) -> list[Rows]:
    rows = np.concatenate(arrays)
    return [rows[np.argsort(rows[:, 0], kind="stable")]] if len(rows) else []
