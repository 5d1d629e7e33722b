"""The tap's C code, on made-up records."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.collectors.channel.messages import SUMS_FIELDS, KernelInbox, Timing
from specprof.collectors.continuous.reading import RankProfiles, RankStep
from specprof.collectors.engines.outline import MarkedStep, Outline, Stretch
from specprof.collectors.probe.kernel_names import Meaning, meaning_of
from specprof.collectors.probe.tap import gpu_memory
from specprof.collectors.probe.tap.gpu_memory import MIB
from specprof.collectors.probe.tap.library import Tap, TapError
from specprof.collectors.probe.tap.sender import PREFIX
from specprof.collectors.traces.events import KernelKind, LaunchKind, Trace
from specprof.collectors.traces.profile import profile_of, torn_steps
from specprof.records import KernelClass, Phase
from tests.support.cupti import FedTap, Work
from tests.support.traces import ATTENTION, GEMM, NCCL

NAMES = (ATTENTION, GEMM, NCCL, "pcie_ipc::ce_add_kernel", "other", "COPY", "FILL")
PHASES = (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)
EDGES = [10, 12, 14, 15, 18, 18, 19, 20]
TOTALS = ["kernels", "kernel_ns", "graph_kernels", "graph_kernel_ns", "busy_ns", "idle_ns"]


@pytest.fixture
def fed():
    return FedTap()


def tapped_profile(fed, *steps):
    spans = np.array([[phase, 0, 0] for phase in PHASES])
    timing = Timing(0, 0, 0, 0, 0, spans, None, (0, 0))
    own = [RankStep(number, timing, sums) for number, sums in enumerate(steps)]
    return RankProfiles(fed.inbox.names).profile_of(own)


def burst_profile(work):
    """Of the same kernels in a trace, where a launch's time is its id."""
    copy = Meaning(KernelClass.COPY)
    kinds = [
        KernelKind(name, copy if name in ("COPY", "FILL") else meaning_of(name)) for name in NAMES
    ]
    rows = [
        (w.start_ns, w.end_ns - w.start_ns, NAMES.index(w.name), w.stream, w.launch) for w in work
    ]
    launches = [
        (w.launch, w.launch, LaunchKind.GRAPH if w.graph else LaunchKind.KERNEL) for w in work
    ]
    trace = Trace(0, 1, None, 0, True, True, kinds, np.array(rows), np.array(launches), [], 0)
    ends = zip(EDGES[1:-1:2], EDGES[2::2], PHASES, strict=True)
    stretches = [Stretch(start + 1, end + 1, phase) for start, end, phase in ends]
    return profile_of(trace, Outline([MarkedStep(EDGES[0] + 1, EDGES[-1] + 1)], stretches))


@st.composite
def steps_of_work(draw):
    """On two streams, with gaps and overlaps. No two moments are the same."""
    count = draw(st.integers(1, 25))
    work = []
    for at in range(count):
        start, length = draw(st.integers(1, 60)), draw(st.integers(1, 12))
        launch, stream = draw(st.integers(EDGES[0] + 1, EDGES[-1])), draw(st.integers(7, 8))
        times_ns = (100 * start + at, 100 * (start + length) + 50 + at)
        work.append(Work(draw(st.sampled_from(NAMES)), *times_ns, launch, stream, launch % 2))
    return work


@pytest.mark.lengthy
@given(steps_of_work())
@settings(max_examples=60)
def test_a_window_and_a_burst_give_the_same_sums(work):
    fed = FedTap()
    fed.feed(work)
    ours, theirs = tapped_profile(fed, fed.sums(EDGES)), burst_profile(work)

    def rows(frame, columns):
        return sorted(frame[columns].to_numpy(int).tolist())

    sums = ["phase", "kernel_class", "kernels", "total_ns"]
    assert rows(ours.class_sums, sums) == rows(theirs.class_sums, sums)
    assert rows(ours.totals, TOTALS) == rows(theirs.totals[1:], TOTALS)
    calls = ["op", "phase", "in_graph", "duration_ns", "exposed_ns"]
    assert rows(ours.calls, calls) == rows(theirs.calls, calls)
    kernels = ["stream", "phase", "kernel_class", "in_graph", "duration_ns"]
    assert rows(ours.kernels, kernels) == rows(theirs.kernels, kernels)


def test_a_kernel_on_another_stream_does_not_split_a_call_that_comes_in_pieces(fed):
    piece = "pcie_ipc::ce_add_kernel"
    work = [Work(piece, 100, 200, 16), Work(GEMM, 150, 160, 17, 8), Work(piece, 210, 300, 18)]
    fed.feed(work)
    for profile in (tapped_profile(fed, fed.sums(EDGES)), burst_profile(work)):
        assert profile.calls[["duration_ns", "exposed_ns"]].to_numpy().tolist() == [[200, 190]]


def test_steps_take_their_own_kernels_whatever_the_order_and_across_the_wrap_of_ids(fed):
    last = 2**32 - 1
    fed.feed([Work(GEMM, 900, 1000, 1), Work(GEMM, 100, 110, last - 1), Work(GEMM, 500, 530, 0)])
    fed.launch(last - 3)
    fed.launch(1)
    first = fed.sums([last - 3, last - 2, last, last]).header
    second = fed.sums([last, last, 1, 1], follows_last=True).header
    assert (first["kernel_ns"], second["kernel_ns"], second["idle_ns"]) == (10, 130, 390 + 370)


def test_another_threads_copy_of_an_earlier_result_adds_no_idle_time_to_a_phase(fed):
    work = [Work(GEMM, 100, 1000, 5), Work("COPY", 200, 210, 6, 9), Work(GEMM, 3000, 3500, 7)]
    fed.launch(7)
    fed.feed(work)
    fed.sums([4, 4, 5, 5])
    segments = fed.sums([5, 5, 7, 7], follows_last=True).segments
    assert segments[1, -1] == 0


@pytest.mark.parametrize(
    ("work", "counted_as"),
    [
        (Work(GEMM, 0, 0, 5), "untimed_kernels"),
        (Work(GEMM, 900, 800, 5), "untimed_kernels"),
        (Work(GEMM, 900, 2**63, 5), "untimed_kernels"),
        (Work(GEMM, 0, 0, 2), "stray_kernels"),  # as an earlier attach may have left behind
        (Work(GEMM, 800, 900, 2), "stray_kernels"),
        (Work(GEMM, 800, 900, 2**30), "stray_kernels"),
    ],
)
def test_a_kernel_with_impossible_times_or_ids_is_counted_and_not_summed(fed, work, counted_as):
    fed.feed([Work(GEMM, 100, 200, 5), work])
    header = fed.sums([4, 4, 5, 5]).header
    assert (header["kernels"], header["busy_ns"], header[counted_as]) == (1, 100, 1)


@pytest.mark.parametrize(("nodes", "is_torn"), [(50, False), (49, True), (0, True)])
def test_a_replay_that_lacks_any_of_its_graphs_kernels_tears_its_step(fed, nodes, is_torn):
    def step(launch, count):
        work = [Work(GEMM, 10 * n + 1, 10 * n + 9, launch, graph=3) for n in range(count)]
        fed.feed([*work, Work(GEMM, 990, 999, launch + 1)])
        return fed.sums([launch - 1] * 4 + [launch] * 2 + [launch + 1] * 2, replays=1)

    totals = tapped_profile(fed, step(5, 50), step(7, nodes)).totals
    assert torn_steps(totals).tolist() == ([1] if is_torn else [])


def test_an_empty_graph_is_no_lost_one(fed):
    def step(launch, graphs):
        fed.feed([Work(GEMM, 9 * n + 1, 9 * n + 5, launch + n, graph=n + 1) for n in range(graphs)])
        return fed.sums([launch - 1] * 4 + [launch + 2] * 4, replays=3)

    totals = tapped_profile(fed, step(5, 2), step(8, 2), step(11, 1)).totals
    assert torn_steps(totals).tolist() == [2]


def test_another_threads_kernel_does_not_show_that_the_models_have_arrived(fed):
    fed.launch(5)
    with ThreadPoolExecutor(1) as other:
        other.submit(fed.launch, 6).result()
    fed.feed([Work(GEMM, 1, 2, 5), Work(GEMM, 1, 2, 6, stream=8)])
    assert (fed.tap.last_launch.value, fed.tap.last_decoded_launch.value) == (6, 5)


def test_it_is_half_full_while_all_that_it_holds_still_fits(fed):
    records = np.tile(fed.records([Work(GEMM, 1, 2, 5)]), (60_000, 1))
    fed.hand_over(records)
    fed.decode()
    while not fed.tap.is_half_full():
        fed.hand_over(records)
    fed.decode()
    assert not fed.tap.lost_records.value


@pytest.mark.parametrize(
    ("falls_mib", "interval_s", "stops"),
    [([8] * 20, 1, True), ([900, 0, 0, 300], 1, False), ([8] * 50, 3600, False), ([3900], 1, True)],
    ids=["a leak", "two neighbours", "kernels that load over days", "running out"],
)
def test_gpu_memory_that_keeps_falling_stops_it(monkeypatch, falls_mib, interval_s, stops):
    gpu = SimpleNamespace(free_bytes=4000 * MIB, reserved_bytes=0, now_s=0)
    gpu.mem_get_info, gpu.memory_reserved = lambda _: [gpu.free_bytes], lambda _: gpu.reserved_bytes
    monkeypatch.setattr(gpu_memory, "time", SimpleNamespace(monotonic=lambda: gpu.now_s))
    memory = gpu_memory.GpuMemory(gpu, 0)
    memory.start()
    with pytest.raises(TapError, match="free memory fell") if stops else nullcontext():
        for fall_mib in falls_mib:
            gpu.free_bytes -= (fall_mib + 40) * MIB
            gpu.reserved_bytes += 40 * MIB  # which torch took
            gpu.now_s += interval_s
            memory.check()


def test_names_are_demangled_cut_and_kept_once(fed):
    mangled = "_ZN4vllm26cross_device_reduce_1stageIfLi2EEEvPf"
    fed.feed([Work(mangled, 1, 2, 5), Work("x" * 9000, 3, 4, 5), Work("_Znot", 5, 6, 5)])
    earlier_copies, fed._names = fed._names, {}
    fed.feed([Work(mangled, 7, 8, 5)])
    demangled = "void vllm::cross_device_reduce_1stage<float, 2>(float*)"
    assert fed.inbox.names[3:] == [demangled, "x" * 400, "_Znot"]
    assert len(earlier_copies) == 3


def test_more_names_than_it_can_keep_are_still_summed(fed):
    fed.feed([Work(f"k{n}", 10 * n + 1, 10 * n + 2, 5) for n in range(4200)])
    assert (len(fed.inbox.names), fed.sums([4, 4, 5, 5]).header["kernels"]) == (4096, 4200)


def test_only_launches_move_the_last_launch_and_only_forwards(fed):
    fed.launch(2**31 + 9)
    fed.launch(2**31 + 7)
    fed.launch(2**31 + 11, domain=6)  # CUPTI's own state, whose data have another shape
    assert fed.tap.last_launch.value == 2**31 + 9


def test_when_all_buffers_are_out_it_refuses_and_counts_a_loss(fed):
    lent = [fed.borrow() for _ in range(129)]
    assert [bool(buffer) for buffer, _ in lent] == [True] * 128 + [False]
    assert (fed.tap.lost_records.value, bool(fed.tap.is_half_full())) == (1, True)
    foreign = ctypes.create_string_buffer(512)
    for buffer, size in [(foreign, 512), *lent[:128]]:
        fed.tap.code.tap_on_buffer_filled(None, 0, buffer, size, ctypes.c_size_t(0))
    fed.decode()
    assert (fed.tap.buffers_with_cupti(), bool(fed.tap.is_half_full())) == (0, False)


def test_a_later_attach_finds_the_same_library_and_leaves_no_descriptor_or_pages(fed):
    descriptors, process = os.listdir("/proc/self/fd"), psutil.Process()
    records = np.tile(fed.records([Work(GEMM, 1, 2, 5)]), (200_000, 1))
    fed.hand_over(records)
    held_bytes = process.memory_info().rss
    again = FedTap()
    assert ctypes.addressof(again.tap.last_launch) == ctypes.addressof(fed.tap.last_launch)
    assert held_bytes - process.memory_info().rss > 0.9 * records.size
    again.decode()
    assert again.sums([4, 4, 5, 5]).header["kernels"] == 0
    assert os.listdir("/proc/self/fd") == descriptors


@pytest.mark.parametrize(
    ("image", "phrase"),
    [(b"", "without a C compiler"), (b"\x7fELF libspecprof-tap-0.so", "cannot load")],
)
def test_a_missing_or_foreign_build_says_so(image, phrase):
    with pytest.raises(TapError, match=phrase):
        Tap(image)


def test_sums_that_the_server_has_spoiled_are_refused_or_harmless(fed):
    fed.feed([Work(NCCL, 100, 200, 16, graph=1), Work(GEMM, 200, 300, 13)])
    fed.launch(EDGES[-1])
    words = np.frombuffer(PREFIX.pack(1, 1) + fed.tap.sum_step(EDGES, False, True), np.int64)
    refused = 0
    for at in [*range(len(SUMS_FIELDS) + 2), *range(len(words) - 20, len(words))]:
        for value in (-1, 5000, 2**62 - 1):
            inbox, spoiled = KernelInbox(), words.copy()
            inbox.names, spoiled[at] = fed.inbox.names, value
            try:
                inbox.add_sums(spoiled.tobytes())
            except ValueError:
                refused += 1
            else:
                assert len(tapped_profile(fed, inbox.take(inbox.last_serial)).totals) == 1
    assert refused > 70
    for size in (0, 7, 80, 8 * len(words) - 8):
        with pytest.raises(ValueError):  # noqa: PT011
            fed.inbox.add_sums(words.tobytes()[:size])
