"""The simulator against what cuda_runtime_api.h and nccl.h promise."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

import cuda_simulator as simulator
import pytest
import torch

from tests.on_simulator.support import US, capturing, mark

UNSUPPORTED, INVALIDATED = 900, 901  # errors of a capture


def two_ranks(name):
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda rank: simulator.join(name, rank, 2), range(2)))


def test_a_launch_returns_at_once_and_an_event_fires_after_it():
    began_ns, before = simulator.now_ns(), mark()
    simulator.launch("work", 3000)
    after = mark()
    assert (simulator.now_ns(), before.query(), after.query()) == (began_ns, True, False)
    with pytest.raises(RuntimeError, match="completed"):
        before.elapsed_time(after)
    after.synchronize()
    assert (simulator.now_ns() - began_ns, before.elapsed_time(after)) == (3000 * US, 3)


def test_streams_run_side_by_side_until_they_join_in_a_graph_too():
    def fork_and_join():
        side = torch.cuda.Stream()
        simulator.launch("first", 1000)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            simulator.launch("long", 5000)
        simulator.launch("short", 2000)
        torch.cuda.current_stream().wait_stream(side)
        simulator.launch("last", 1000)

    with capturing() as graph:
        fork_and_join()
    for run in (fork_and_join, graph.replay):
        before = mark()
        run()
        after = mark()
        after.synchronize()
        assert before.elapsed_time(after) == 7


def test_a_collective_ends_on_all_ranks_at_the_last_arrival_plus_its_transfer():
    began_ns, ends = simulator.now_ns(), []
    for rank, group in enumerate(two_ranks("meeting")):
        with torch.cuda.stream(torch.cuda.Stream()):
            simulator.label(101 + rank)
            simulator.launch("work", (100, 400)[rank])
            simulator.launch(simulator.NCCL_ALL_REDUCE, 50, group=group)
            simulator.label(0)
            ends.append(mark())
        if rank == 0:
            simulator.sleep(1)
            assert not ends[0].query()  # however long the other takes to launch
    torch.cuda.synchronize()
    truths = [simulator.take_truth(label) for label in (101, 102)]
    figures = [(t.end_ns - began_ns, t.wait_ns, t.transfer_ns) for t in truths]
    assert figures == [(1450 * US, 1300 * US, 50 * US), (1450 * US, 0, 50 * US)]


def test_a_slow_device_stretches_its_kernels_but_not_those_of_another():
    simulator.plant(slow_device=1, slow_factor=1.5)
    for device in range(2):
        with torch.cuda.device(device):
            simulator.label(201 + device)
            simulator.launch("work", 100)
            torch.cuda.synchronize()
    simulator.label(0)
    simulator.plant(slow_device=-1)
    assert [simulator.take_truth(n).compute_ns for n in (201, 202)] == [100 * US, 150 * US]


def test_copies_keep_their_values_and_free_memory_follows_allocations():
    values = torch.arange(100.0)
    assert values.cuda().clone().cpu().equal(values)
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info()[0]
    held = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info()[0] == free_bytes - 2**30
    del held
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] == free_bytes


def test_the_check_of_a_sum_can_pass_and_fail():
    ones = torch.ones(256, device="cuda")
    assert [bool((ones == number).all()) for number in (1, 2, 1)] == [True, False, True]
    ones[255:].copy_(torch.zeros(1))
    assert not (ones == 1).all()


@pytest.mark.parametrize(
    ("call", "mode", "from_another_thread", "is_refused"),
    [
        ("query", "global", False, True),
        ("query", "global", True, True),
        ("query", "thread_local", False, True),
        ("query", "thread_local", True, False),
        ("query", "relaxed", False, False),
        ("synchronise", "relaxed", True, True),
    ],
)
def test_an_unsafe_call_breaks_a_capture_as_its_mode_says(
    call, mode, from_another_thread, is_refused
):
    runtime, event, stream = simulator.library, mark(), torch.cuda.Stream()
    action = {
        "query": lambda: runtime.cudaEventQuery(event),
        "synchronise": runtime.cudaDeviceSynchronize,
    }[call]
    handle, graph = c_void_p(stream.cuda_stream), c_void_p()
    runtime.cudaStreamBeginCapture(handle, ("global", "thread_local", "relaxed").index(mode))
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(action).result() if from_another_thread else action()
    errors = error, runtime.cudaStreamEndCapture(handle, byref(graph))
    runtime.cudaGetLastError()
    assert errors == ((UNSUPPORTED, INVALIDATED) if is_refused else (0, 0))
    assert bool(graph) is not is_refused
