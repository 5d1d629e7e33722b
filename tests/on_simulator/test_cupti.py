"""The simulator against what CUPTI's headers promise, and its planted faults."""

from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint32, c_uint64

import cuda_simulator as simulator
import pytest
import torch

from tests.on_simulator.cupti_client import (
    COPY,
    DRIVER,
    ENTER,
    EXIT,
    FORCED,
    KERNEL,
    KERNEL_BYTES,
    RUNTIME,
    Client,
    cupti,
)
from tests.on_simulator.support import US, capturing, mark

TAKEN = 39
LAUNCH, GRAPH_LAUNCH, MEMCPY_ASYNC, DRIVER_LAUNCH = 211, 311, 41, 307


@pytest.fixture
def client():
    client = Client()
    yield client
    client.close()
    state = simulator.state()
    assert (state["subscribed"], state["kinds"], state["held_buffers"]) == (False, [], 0)


@pytest.fixture
def graph():
    with capturing() as graph:
        for _ in range(4):
            simulator.launch("space::work", 100)
    return graph


@contextmanager
def planted(usual=0, **settings):
    simulator.plant(**settings)
    try:
        yield
    finally:
        simulator.plant(**dict.fromkeys(settings, usual))


def traced(client, action):
    client.trace()
    action()
    client.trace(False)
    torch.cuda.synchronize()
    return client.flush()


def test_there_is_one_subscriber_at_a_time(client):
    with planted(cupti_taken=1):
        assert client.subscribe() == TAKEN
    assert (client.subscribe(), client.subscribe()) == (0, TAKEN)
    client.watch(RUNTIME, LAUNCH)
    assert (simulator.state()["subscribed"], simulator.state()["callbacks"]) == (True, 1)
    assert cupti.cuptiUnsubscribe(client.handle) == 0
    simulator.launch("work", 1)
    assert (client.calls, client.subscribe()) == ([], 0)


def test_a_call_and_its_record_share_a_correlation_id(client):
    client.subscribe()
    client.watch(RUNTIME, LAUNCH)
    client.watch(DRIVER, DRIVER_LAUNCH)
    before = c_uint64()
    cupti.cuptiGetTimestamp(byref(before))
    (record,) = traced(client, lambda: torch.cuda._sleep(1_700_000))
    assert [call[:3] for call in client.calls] == [
        (RUNTIME, LAUNCH, ENTER),
        (DRIVER, DRIVER_LAUNCH, ENTER),
        (DRIVER, DRIVER_LAUNCH, EXIT),
        (RUNTIME, LAUNCH, EXIT),
    ]
    assert {call.correlation_id for call in client.calls} == {record.correlation_id}
    assert (record.start, record.end) == (before.value, before.value + 1000 * US)
    assert (record.name[:3], record.graph_id) == ("_ZN", 0)


def test_a_copy_has_a_callback_and_a_record_of_its_own_size(client):
    client.subscribe()
    client.watch(RUNTIME, MEMCPY_ASYNC)
    records = traced(client, lambda: torch.ones(4).cuda().clone().add_(1))
    assert [record.kind for record in records] == [COPY, COPY, KERNEL]
    assert [call.site for call in client.calls] == [ENTER, EXIT] * 2


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_graphs_kernels_have_the_id_of_their_launch_in_every_window(client, graph, is_faulty):
    client.subscribe()
    client.watch(RUNTIME, GRAPH_LAUNCH)
    with planted(wrong_graph_ids=is_faulty):
        records = traced(client, graph.replay) + traced(client, graph.replay)
    first, second = (call.correlation_id for call in client.calls if call.site == ENTER)
    assert first < second
    assert [r.correlation_id for r in records] == [first] * 4 + [first if is_faulty else second] * 4
    assert {(r.name, r.graph_id > 0) for r in records} == {("_ZN5space4workEv", True)}


def test_only_a_forced_flush_gives_an_incomplete_buffer_and_neither_waits(client, graph):
    client.trace()
    graph.replay()
    simulator.sleep(0.25)
    now_ns = simulator.now_ns()
    assert client.flush() == []
    assert [r.end - r.start for r in client.flush(FORCED)] == [100 * US, 100 * US, 0, 0]
    assert simulator.now_ns() == now_ns


def test_a_full_buffer_comes_unasked_once_it_is_complete(client, graph):
    client.buffer_bytes = 3 * KERNEL_BYTES
    client.trace()
    graph.replay()
    assert not client.has_buffer_back.wait(0.05)
    torch.cuda.synchronize()
    assert client.has_buffer_back.wait(60)
    assert len(client.records) == 3


def test_records_without_a_buffer_are_dropped_and_counted_once(client, graph):
    client.buffer_bytes = 0
    assert traced(client, graph.replay) == []
    assert (client.dropped(), client.dropped()) == (4, 0)


def test_an_early_kernel_overlaps_the_one_before_and_ends_no_sooner(client):
    def launch_three():
        simulator.launch("first", 100)
        simulator.launch("second", 100, early_us=30)
        simulator.launch("third", 100, early_us=10**6)

    records = traced(client, launch_three)
    spans = [(r.start - records[0].start, r.end - records[0].start) for r in records]
    assert spans == [(0, 100 * US), (70 * US, 200 * US), (70 * US, 300 * US)]


def test_records_can_be_lost_or_lack_times(client, graph):
    with planted(dropped_share=0.5, zero_timestamps=1):
        assert [(r.start, r.end) for r in traced(client, graph.replay)] == [(0, 0)] * 2
    assert client.dropped() == 2


def test_the_version_can_be_chosen():
    version = c_uint32()
    with planted(usual=130001, cupti_version=26):
        cupti.cuptiGetVersion(byref(version))
    assert version.value == 26


def test_a_leak_ends_at_the_pool_limit_and_then_times_are_missing(client, graph):
    def limit_pool(buffers):
        size, value = c_size_t(8), c_size_t(buffers)
        assert cupti.cuptiActivitySetAttribute(simulator.POOL_LIMIT, byref(size), byref(value)) == 0

    free_bytes = torch.cuda.mem_get_info()[0]
    limit_pool(1)
    with planted(leak_bytes_per_record=10**6):
        records = traced(client, graph.replay)
    limit_pool(250)
    assert [record.end > 0 for record in records] == [True, True, True, False]
    assert free_bytes - torch.cuda.mem_get_info()[0] == 3 * 10**6


def test_tracing_can_cost_the_host_and_the_device_and_leave_a_slowdown(client, graph):
    def host_and_device_us():
        began_ns, before = simulator.now_ns(), mark()
        graph.replay()
        host_ns, after = simulator.now_ns() - began_ns, mark()
        after.synchronize()
        return host_ns / US, round(before.elapsed_time(after) * 1000)

    with planted(traced_launch_us=2, traced_kernel_us=10):
        assert host_and_device_us() == (0, 400)
        client.trace()
        assert host_and_device_us() == (8, 440)
        client.trace(False)
        assert host_and_device_us() == (0, 400)
    with planted(usual=1, lasting_slowdown=1.5):
        assert host_and_device_us() == (0, 600)
