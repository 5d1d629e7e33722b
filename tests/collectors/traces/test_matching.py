"""What tells transfer from waiting: kernels that start early, and replicas that wait for others."""

import itertools
from dataclasses import replace

import pandas as pd
import pytest

from specprof.collectors.traces.burst import BurstStep, read_burst
from specprof.records import TABLES
from tests.support.gpu_recordings import GPU
from tests.support.traces import GEMM, NCCL, Model, Trace, burst_trace, report_on, sglang_trace


def report_of(folder, traces):
    return report_on(*(trace.save(folder / f"{n}.json") for n, trace in enumerate(traces)))


def started_early(trace, is_early):
    """Each chosen kernel starts 1 µs into the one before it in its graph, and ends as before."""
    kernels = [event for event in trace.events if event["cat"] == "kernel"]
    for before, kernel in itertools.pairwise(kernels):
        if kernel["args"] == before["args"] and is_early(before["name"], kernel["name"]):
            lead_us = kernel["ts"] - before["ts"] - 1
            kernel |= {"ts": kernel["ts"] - lead_us, "dur": kernel["dur"] + lead_us}
    return trace


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "is_early",
    [lambda before, _: before == NCCL, lambda _, name: name == NCCL, lambda *_: True],
    ids=["after an all-reduce", "the all-reduce", "every kernel"],
)
def test_kernels_that_start_early_change_no_figure(tmp_path, is_early):
    traces = [sglang_trace(Model(skew_us=900), rank, 2, 4) for rank in range(2)]
    plain = report_of(tmp_path, traces)
    early = report_of(tmp_path, [started_early(trace, is_early) for trace in traces])

    assert (early["budget_ms"]["transfer"], early["budget_ms"]["rank_wait"]) == (16, 1.8)
    assert early == plain


def test_a_kernel_that_ends_within_the_one_before_it_did_not_wait(tmp_path):
    trace = Trace(0, 2)
    trace.launch([(GEMM, 1000)])
    trace.add("kernel", NCCL, trace.device_us - 500, 200, 7, correlation=1)
    assert report_of(tmp_path, [trace])["collectives"]["all_reduce"]["total_ms"] == 0.2


def sums_of(traces, settings):
    files = {rank: trace.zipped() for rank, trace in enumerate(traces)}
    steps = {key: {1: BurstStep(1, 0, 4)} for key in files}
    burst = read_burst(files, steps, 1, replace(GPU, ranks=len(traces), settings=settings))
    return pd.DataFrame(burst.tables["traced_sums"][0], columns=TABLES["traced_sums"])


@pytest.mark.parametrize(
    ("ranks", "settings", "missing"),
    [
        (1, {"tp_size": 8, "dp_size": 8, "enable_dp_attention": True}, 7),
        (2, {"tp_size": 8, "attn_dp_size": 4}, 6),
        (2, {"tensor_parallel_size": 2, "data_parallel_size": 2}, 2),
        (2, {"tp_size": 2, "dp_size": 4, "enable_dp_attention": False}, 0),
        (2, {"data_parallel_size": "many"}, 0),
    ],
)
@pytest.mark.parametrize("also", ["ncclDevKernel_SendRecv", GEMM])
def test_the_ranks_of_replicas_that_share_collectives_are_missing(ranks, settings, missing, also):
    traces = [burst_trace(Model(), rank, ranks, 2) for rank in range(ranks)]
    for event in (event for trace in traces for event in trace.events if event["name"] == GEMM):
        event["name"] = also  # NCCL's all-to-all is made of sends, like a pipeline
    assert set(sums_of(traces, settings)["ranks_missing"]) == {missing}


def test_a_stated_group_within_the_replica_is_whole():
    traces = [burst_trace(Model(), rank, 2, 2) for rank in range(2)]
    for event in (event for trace in traces for event in trace.events if event["name"] == NCCL):
        event["args"] |= {"Collective name": "allreduce", "Group size": 2}
    assert set(sums_of(traces, {"data_parallel_size": 2})["ranks_missing"]) == {0}


def test_tensorrt_llms_replicas_share_their_steps_so_waiting_is_told_from_transfer():
    traces = [burst_trace(Model(skew_us=3000), rank, 4, 2) for rank in range(4)]
    sums = sums_of(traces, {"tp_size": 4, "moe_ep_size": 4, "enable_attention_dp": True})
    assert sums[["total_ns", "transfer_ns"]].to_numpy().tolist() == [[25_000_000, 16_000_000]]


@pytest.mark.parametrize(("traced", "transfer_ms"), [(2, 28), (4, 16)])
def test_an_engines_own_traces_are_firm_only_with_every_replicas(tmp_path, traced, transfer_ms):
    traces = [sglang_trace(Model(skew_us=3000), rank, 4, 3) for rank in range(traced)]
    report = report_of(tmp_path, traces)
    assert report["budget_ms"]["transfer"] == transfer_ms
    assert report["transfer_is_upper_bound"] is (traced < 4)
