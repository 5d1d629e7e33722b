"""A process that switches CUPTI as continuous kernels do, and answers with what it measures."""

from __future__ import annotations

import struct
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from statistics import quantiles
from typing import Any

import torch

from specprof.collectors.inject.payload import library_image
from specprof.collectors.probe.tap.cupti import COPIES, FILLS, KERNELS, Cupti
from specprof.collectors.probe.tap.library import Tap
from specprof.collectors.probe.tap.sums import HEADER_FIELDS, SEGMENT_WORDS
from specprof.records import KernelClass
from specprof.selftest.attached.server import answer, captured, show_stack_on_request, spinner

NODES = 1000
SHORT_US, LONG_US = 2, 20
REPLAYS = {SHORT_US: 60, LONG_US: 15}
UNTRACED_ROUNDS = 3
WINDOWS, LATER_WINDOWS, BUSY_US = 40, 3, 80_000
LEAK_KERNELS, LONGEST_LEAK_S = 2_000_000, 12.0  # the known leak spoils times after 0.9 million


class Bench:
    def __init__(self, kinds: tuple[int, ...] = (KERNELS, COPIES, FILLS)) -> None:
        self.target = torch.zeros(256, device="cuda")
        self.spin = spinner()
        self.tap = Tap(library_image("tap"))
        self.cupti = Cupti(self.tap, torch, kinds)

    def graph(self, nodes: int, kernel_us: int, sources: Sequence[Any] = ()) -> Any:
        """Captured before CUPTI starts, as in a running server. It first copies the `sources`."""

        def work() -> None:
            for source in sources:
                self.target.copy_(source, non_blocking=True)
            for _ in range(nodes):
                self.spin(kernel_us)

        return captured(work)

    def collect(self) -> None:
        torch.cuda.synchronize()
        self.cupti.flush()
        self.tap.decode(self.cupti.next_record)

    def count(self, edges: Sequence[int]) -> tuple[dict[str, int], list[int]]:
        """Uses up the rows until the last edge. Gives their header, and each phase's kernels."""
        record = self.tap.sum_step(edges, False, False)
        words = struct.unpack(f"{len(record) // 8}q", record)
        first = len(HEADER_FIELDS) + 2 + KernelClass.OTHER  # after a segment's start and end
        phases = [words[first + at * SEGMENT_WORDS] for at in range(1, len(edges) - 1, 2)]
        return dict(zip(HEADER_FIELDS, words, strict=False)), phases

    def count_all(self) -> Counter[str]:
        self.collect()
        last = self.tap.last_launch.value
        header, _ = self.count([(last - 2**30) % 2**32, last])  # ids wrap around
        return Counter(timed=header["kernels"], untimed=header["untimed_kernels"])


def cost() -> Iterator[object]:
    bench = Bench()
    graphs = {kernel_us: bench.graph(NODES, kernel_us) for kernel_us in REPLAYS}

    def replay_us(graph: Any) -> tuple[float, float]:
        began = time.perf_counter()
        graph.replay()
        launched = time.perf_counter()
        torch.cuda.synchronize()
        return (launched - began) * 1e6, (time.perf_counter() - began) * 1e6

    def measure() -> list[dict[str, float]]:
        rows = []
        for kernel_us, graph in graphs.items():
            times_us = [replay_us(graph) for _ in range(REPLAYS[kernel_us])]
            # The lower quartile, since other work on the machine only ever adds time.
            launch_us, whole_us = (quantiles(each)[0] for each in zip(*times_us, strict=True))
            rows.append({"kernel_us": kernel_us, "launch_us": launch_us, "replay_us": whole_us})
        return rows

    def measure_untraced() -> list[dict[str, float]]:
        """A lasting cost is in every round, and a busy moment of the machine is not."""
        rounds = [measure() for _ in range(UNTRACED_ROUNDS)]
        return [min(rows, key=itemgetter("replay_us")) for rows in zip(*rounds, strict=True)]

    states = {"before": measure_untraced(), "before_again": measure_untraced()}
    began = time.perf_counter()
    bench.cupti.subscribe()
    bench.cupti.switch_on()
    start_ms = (time.perf_counter() - began) * 1000
    first_replay_ms = replay_us(graphs[SHORT_US])[1] / 1000
    for suffix in ("", "_again"):
        if suffix:
            bench.cupti.switch_on()
        states[f"on{suffix}"] = measure()
        bench.cupti.switch_off()
        bench.count_all()
        states[f"off{suffix}"] = measure_untraced()
    bench.cupti.leave()
    states["detached"] = measure_untraced()
    yield {"start_ms": start_ms, "first_replay_ms": first_replay_ms, **states}

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(2):  # it may lose kernels as it starts
            replay_us(graphs[SHORT_US])
    seen = sum("spin_kernel" in event.name for event in profile.events())
    yield {"seen": seen, "launched": 2 * NODES}


def windows() -> Iterator[object]:
    bench, sizes = Bench(), (NODES // 10, NODES)
    graphs = [bench.graph(nodes, SHORT_US) for nodes in sizes]
    last_launch, busy = bench.tap.last_launch, torch.cuda.Event()
    waits: Counter[str] = Counter()

    def step() -> list[int]:
        edges = [last_launch.value]
        for graph in graphs:
            edges.append(last_launch.value)
            graph.replay()
            bench.spin(SHORT_US)  # and one kernel outside a graph
            edges.append(last_launch.value)
        return [*edges, last_launch.value]

    def two_steps() -> list[int]:
        step()  # specprof drops a window's first
        return step()

    def watched(name: str, call: Callable[[], Any]) -> Any:
        """A call that finds the GPU busy and leaves it done has waited for it."""
        if busy.query():
            bench.spin(BUSY_US)
            busy.record()
        result = call()
        waits[name] += busy.query()
        return result

    def window() -> list[int]:
        watched("switch_on", bench.cupti.switch_on)
        edges = watched("launch", two_steps)
        watched("switch_off", bench.cupti.switch_off)
        watched("flush", bench.cupti.flush)
        bench.collect()
        return bench.count(edges)[1]

    true = [nodes + 1 for nodes in sizes]
    bench.cupti.subscribe()
    counts = [window()]
    waits.clear()  # the first window has CUPTI's start in it
    counts += [window() for _ in range(WINDOWS)]
    bench.cupti.leave()
    yield {"true": true, "counts": counts, "waits": waits, "watched": WINDOWS}

    bench.cupti.subscribe()
    counts = [window() for _ in range(LATER_WINDOWS)]
    bench.cupti.leave()
    yield {"true": true, "counts": counts}


def leak(kinds: tuple[int, ...]) -> Iterator[object]:
    bench = Bench(kinds)
    # The driver may run a copy within the GPU as a kernel, but not one from the host.
    sources = [torch.zeros(256, device="cuda"), torch.zeros(256, pin_memory=True)]
    graph = bench.graph(NODES, SHORT_US, sources)
    free_bytes = torch.cuda.mem_get_info()[0]
    bench.cupti.subscribe()
    bench.cupti.switch_on()
    graph.replay()  # the first may lack kernels
    bench.count_all()
    kernels, deadline = Counter(launched=0), time.monotonic() + LONGEST_LEAK_S
    while kernels["launched"] < LEAK_KERNELS and time.monotonic() < deadline:
        for _ in range(10):
            graph.replay()
        kernels.update(bench.count_all(), launched=10 * NODES)
    taken_bytes = free_bytes - torch.cuda.mem_get_info()[0]
    bench.cupti.switch_off()
    kernels.update(bench.count_all())
    bench.cupti.leave()
    yield {**kernels, "taken_bytes": taken_bytes}


TRIALS: dict[str, Callable[[], Iterator[object]]] = {
    "cost": cost,
    "windows": windows,
    "leak": lambda: leak((KERNELS, COPIES, FILLS)),
    "leak-without-copies": lambda: leak((KERNELS,)),
}


def main() -> None:
    show_stack_on_request()
    for figures in TRIALS[sys.argv[1]]():
        answer(figures)
