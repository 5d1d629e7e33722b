"""Traces with known contents, shaped like those that torch writes on a GPU."""

import gzip
import io
import json
from dataclasses import dataclass

from specprof.analysis.report import analyse
from specprof.session.sources import opened
from tests.support.reports import json_with_text

ATTENTION = "void flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, 64>>(Params)"
GEMM = "ampere_bf16_s16816gemm_bf16_64x64_ldg8_f2f_stages_64x5_tn"
NCCL = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
FUSED = "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(P)"
ARGMAX = "void at::native::reduce_kernel<512, 1, at::native::ArgMaxOps<float>>(R)"
HOST_US = 100  # that launching a phase takes
QUEUE_US = 50_000  # by which the device runs behind the host


class Trace:
    """Times are microseconds. Kernels run long after their launch, and one after another."""

    def __init__(self, rank=0, world_size=1, start_us=10**9):
        self.events = []
        self.header = {"distributedInfo": {"rank": rank, "world_size": world_size}}
        self.host_us, self.device_us = start_us, start_us + QUEUE_US
        self._correlation = 0

    def add(self, category, name, start_us, duration_us, thread=1, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread}
        self.events.append(event | {"ts": start_us, "dur": duration_us, "args": arguments})

    def span(self, name, start_us):
        self.add("user_annotation", name, start_us, self.host_us - start_us)

    def frame(self, name, kernels, **options):
        """A call of a Python function that launches those."""
        self.phase(name, kernels, **options)
        self.events[-1]["cat"] = "python_function"

    def launch(self, kernels, graph=True, gap_us=0, **arguments):
        """`kernels` are names with durations. `gap_us` of idle time separates them."""
        for at, (name, duration_us) in enumerate(kernels):
            if not graph or not at:
                self._correlation += 1
                call = "cudaGraphLaunch" if graph else "cudaLaunchKernel"
                self.add("cuda_runtime", call, self.host_us, 1, correlation=self._correlation)
                self.host_us += 1
            self.device_us += gap_us * bool(at)
            arguments["correlation"] = self._correlation
            self.add("kernel", name, self.device_us, duration_us, 7, **arguments)
            self.device_us += duration_us

    def phase(self, name, kernels, **options):
        start_us = self.host_us
        self.launch(kernels, **options)
        self.host_us += HOST_US
        self.span(name, start_us)

    def text(self):
        return json.dumps({**self.header, "traceEvents": self.events})

    def zipped(self):
        return io.BytesIO(gzip.compress(self.text().encode(), 1))

    def save(self, path):
        path.write_bytes(self.zipped().read() if path.suffix == ".gz" else self.text().encode())
        return path


@dataclass(frozen=True)
class Model:
    """Each layer runs attention, a GEMM and an all-reduce. The last rank's GEMM is the slowest."""

    layers: int = 4
    attention_us: int = 500
    gemm_us: int = 1500
    transfer_us: int = 4000
    skew_us: int = 0
    draft_us: int = 2000
    sample_us: int = 500
    host_us: int = 1500
    gap_us: int = 0
    all_reduce: str = NCCL
    in_graph: bool = True  # draft and verify

    def verify(self, is_slowest):
        late_us = self.skew_us * is_slowest
        reduce_us = self.transfer_us + self.skew_us - late_us
        layer = [(ATTENTION, self.attention_us), (GEMM, self.gemm_us + late_us)]
        return [*layer, (self.all_reduce, reduce_us)] * self.layers

    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        draft, verify, sample = phase_spans
        trace.phase(draft, [(GEMM, self.draft_us)], graph=self.in_graph)
        trace.phase(verify, self.verify(is_slowest), graph=self.in_graph, gap_us=self.gap_us)
        trace.phase(sample, [(ARGMAX, self.sample_us)], graph=False)
        trace.span(step_span, start_us)
        trace.host_us += 10
        trace.device_us += self.host_us


def burst_trace(model, rank, ranks, steps):
    # Each rank has a clock of its own.
    trace = Trace(rank, ranks, start_us=10**9 * (rank + 1))
    for label in range(steps):
        phases = ("specprof draft", "specprof verify", "specprof sample")
        model.run(trace, f"specprof step {label}", phases, rank == ranks - 1)
    return trace


def sglang_trace(model, rank, ranks, steps, skipped=0):
    trace = Trace(rank, ranks)
    for number in range(steps):
        if number == skipped:
            trace.events.clear()
        phases = ("draft", "step[VERIFY bs=2]", "unmarked")
        model.run(trace, "scheduler.run_batch", phases, rank == ranks - 1)
    return trace


def vllm_trace(steps_us, batch=1, tokens=1):
    """Of steps that are one graph each. The last is added so that all of those are timed."""
    trace = Trace()
    for step_us in (*steps_us, steps_us[-1]):
        trace.phase(f"execute_context_0(0)_generation_{batch}({tokens})", [(GEMM, step_us)])
    return trace


def report_on(*sources):
    with opened(sources) as recording:
        report = analyse(recording)
    return json_with_text(report)
