"""Nodes' recordings to merge, and merging them."""

from contextlib import ExitStack, closing
from dataclasses import replace

import specprof
from specprof.collectors.merging.merge import merge_recordings
from specprof.collectors.traces.burst import BurstStep, read_burst
from specprof.recording.stream import Stream
from specprof.records import ABSENT
from tests.support.gpu_recordings import GPU, GpuStep
from tests.support.nodes import Part, S
from tests.support.traces import Model, burst_trace

A, B = Part("a", [0]), Part("b", [1], ahead_ns=5 * S)


def merged(*paths):
    output = paths[0].with_name("merged.specprof")
    with ExitStack() as stack:
        merge_recordings([stack.enter_context(closing(Stream(p))) for p in paths], output, True)
    return specprof.load(output)


def gpu_part(folder, part, burst, **settings):
    """With the traces of its own ranks for the steps in `burst`."""
    facts = replace(GPU, ranks=4, settings=GPU.settings | settings)
    events, now_ns, profiled = [], 1000 * S, {}
    for key in range(60):
        step, label = GpuStep(host_ms=1 + key * 7 % 10 / 10), key - burst.start
        label = label if key in burst else ABSENT
        timing = step.device_timing(key, now_ns, label)
        events.append([(None, step.counts(key, now_ns)), *((rank, timing) for rank in range(4))])
        profiled[label] = BurstStep(key, now_ns + part.ahead_ns, 4)
        now_ns += step.step_ns
    traces = {n: burst_trace(Model(skew_us=300), n, 4, len(burst)).zipped() for n in part.ranks}
    read = read_burst(traces, dict.fromkeys(traces, profiled), len(burst), facts)
    facts = facts.updated(read.facts | {"burst": {"steps": read.steps}})
    return part.write(folder, events, facts, read.tables)
