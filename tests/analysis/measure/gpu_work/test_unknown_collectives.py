"""Collectives of no known family are found by how their ranks meet."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import specprof
from specprof.analysis.comparison import compare
from specprof.analysis.measure.gpu_work import unknown_collectives
from specprof.analysis.measure.gpu_work.unknown_collectives import (
    meeting_kernels,
    suspected_collectives,
)
from specprof.analysis.report import analyse
from specprof.collectors.probe.kernel_names import meaning_of
from specprof.model.figure import Bound
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.traces import ATTENTION, GEMM, NCCL, Model

MEETING = ("mystery", "moe_exchange", NCCL)


def simulated(layer, ranks=4, slow=(), jitter=0.05, last=(), steps=4, layers=12):
    """Each rank has another clock in each step. The kernels in `slow` take the last rank longer."""
    random, rows = np.random.default_rng(0), []
    for step in range(steps):
        clocks_ns = 10**18 + random.integers(10**12, size=ranks)
        now_ns = random.uniform(0, 10**6 * jitter, ranks)
        for name in [*layer * layers, *last]:
            if name in MEETING:
                end_ns = now_ns.max() + 30_000 + random.uniform(0, 20_000 * jitter, ranks)
            else:
                end_ns = now_ns + 100_000 * random.normal(1, jitter, ranks)
                end_ns[-1] += 40_000 * (name in slow)
            kind = meaning_of(name).kernel_class.name.lower()
            times_ns = zip(
                clocks_ns + now_ns.astype(int), (end_ns - now_ns).astype(int), strict=True
            )
            rows += [(step, rank, name, kind, *times) for rank, times in enumerate(times_ns)]
            now_ns = end_ns
    columns = ["step", "rank", "name", "kernel_class", "start_ns", "duration_ns"]
    kernels = pd.DataFrame(rows, columns=columns).astype({"name": "category"})
    calls = kernels[kernels["kernel_class"] == "collective"].assign(op="all_reduce")
    return SimpleNamespace(kernels=kernels, kernel_totals=kernels, traced_calls=calls)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("ranks", "slow", "jitter"),
    [
        (2, [], 0.05),
        (2, ["norm"], 0),
        (8, ["norm"], 0.01),
        (2, [GEMM], 0),
        (8, ["norm", ATTENTION, GEMM], 0.05),
    ],
)
@pytest.mark.parametrize(
    ("layer", "last", "expected"),
    [
        (["norm", ATTENTION, GEMM, "mystery"], [], ["mystery"]),
        (["norm", GEMM, "mystery", "norm", GEMM, NCCL], [], ["mystery"]),
        (["norm", GEMM, NCCL], ["norm", GEMM, "mystery"], ["mystery"]),
        (["norm", GEMM, "mystery"], [GEMM, NCCL], ["mystery"]),
        (["norm", GEMM, "mystery", "norm", GEMM, "moe_exchange"], [], ["moe_exchange", "mystery"]),
        (["norm", ATTENTION, GEMM, NCCL], [], []),
        (["norm", ATTENTION, GEMM], [], []),
    ],
    ids=["alone", "beside NCCL", "once a step", "NCCL once", "two", "all known", "none"],
)
def test_only_the_kernels_in_which_ranks_meet_are_named(layer, last, expected, slow, jitter, ranks):
    assert sorted(meeting_kernels(simulated(layer, ranks, slow, jitter, last))) == expected


def test_ranks_that_never_wait_or_are_alone_show_nothing():
    assert meeting_kernels(simulated([GEMM, "mystery"], jitter=0)) == []
    assert meeting_kernels(simulated([GEMM, "mystery"], ranks=1)) == []


def test_a_step_that_a_rank_has_only_in_part_does_no_harm():
    recording = simulated(["norm", GEMM, "mystery"])
    kernels = recording.kernels
    recording.kernels = kernels.drop(kernels.index[kernels["rank"] == 1][:20])
    assert meeting_kernels(recording) == ["mystery"]


@pytest.mark.parametrize(("name", "expected"), [("mystery", ["mystery"]), (NCCL, [])])
def test_in_a_burst(path, name, expected):
    write_gpu_recording(path, [GpuStep()] * 30, Model(all_reduce=name, skew_us=200), ranks=2)
    assert suspected_collectives(specprof.load(path)) == expected


def test_they_make_transfer_a_lower_bound_by_rank_by_replica_and_in_compare(path, monkeypatch):
    recording = specprof.load(write_gpu_recording(path, [GpuStep()] * 40, Model(), ranks=2))
    recording.steps["replica"] = 0
    recording.facts = replace(recording.facts, replicas=2)
    monkeypatch.setattr(unknown_collectives, "meeting_kernels", lambda _: ["mystery"])

    ranks = analyse(recording).ranks
    assert [time.transfer_ms.bound for time in ranks.link_use.by_rank] == [Bound.AT_LEAST] * 2
    (replica,) = ranks.by_replica
    assert replica.budget.parts_ms["transfer"].bound is Bound.AT_LEAST
    assert compare(recording, recording).parts["transfer"].a.bound is Bound.AT_LEAST
