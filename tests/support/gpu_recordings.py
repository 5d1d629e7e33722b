"""Recordings as the probe makes them on a GPU, with a burst, continuous kernels or neither."""

from dataclasses import dataclass, replace

import numpy as np

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.channel.messages import Timing
from specprof.collectors.traces.burst import BurstStep, read_burst
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.records import ABSENT, ALL_PARTS, GraphMode, Part, Phase
from tests.support.recordings import MS, Step
from tests.support.reports import json_with_text
from tests.support.traces import Model, Trace, burst_trace

SETTINGS = {"hidden_size": 4096, "activation_bytes": 2}
GPU = Facts(engine="toy", method="eagle", draft_depth=3, device="cuda", settings=SETTINGS)
BURST = range(20, 26)
STALL_MS = 1800
CONTINUOUS = {"windows": 3, "share": 0.25, "cost": 0.008, "stall_ms": 40, "cupti": 130001}
PHASE_SPANS = ("specprof draft", "specprof verify", "specprof sample")


@dataclass(frozen=True)
class GpuStep(Step):
    """The phases contain their collectives, which no hook sees."""

    draft_ms: float = 2
    verify_ms: float = 26
    transfer_ms: float = 0
    sample_ms: float = 0.5
    host_ms: float = 1.5
    graph_mode: GraphMode = GraphMode.FULL
    draft_replays: int = 1
    traced: Model | None = None  # its kernels, if a window of continuous kernels holds it

    def device_timing(self, key, start_ns, label, ranks=2):
        durations_ns = [round(ms * MS) for ms in (self.draft_ms, self.verify_ms, self.sample_ms)]
        starts_ns = start_ns + np.cumsum([0, *durations_ns[:2]])
        spans = np.array([[Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE], starts_ns, durations_ns]).T
        measured = ALL_PARTS if ranks == 1 else ALL_PARTS & ~Part.COLLECTIVES
        return Timing(
            *(key, start_ns + self.step_ns, start_ns, 0, measured),
            spans=spans,
            collectives=np.zeros((0, 8), np.int64),
            device_period=(start_ns, self.step_ns),
            graph_mode=self.graph_mode,
            draft_replays=self.draft_replays,
            burst_step=label,
            probe_ns=self.rank_probe_ns[0] if self.rank_probe_ns else ABSENT,
        )


def write_gpu_recording(path, steps, model=None, ranks=8, burst_host_ms=9, **facts):
    """With a `model`, the steps in BURST are profiled, and slowed by it."""
    known, assembler, writer = replace(GPU, ranks=ranks, **facts), Assembler(), Writer(path)
    assembler.rank_count = ranks
    now_ns, profiled, windows = 1000 * MS, {}, []
    for key, step in enumerate(steps):
        label = key - BURST.start if model and key in BURST else ABSENT
        if label != ABSENT:
            step = replace(step, host_ms=STALL_MS if key == BURST[-1] else burst_host_ms)
            profiled[label] = BurstStep(key, now_ns, step.batch * (step.drafted + 1))
        if step.traced:
            windows.append((step.traced, BurstStep(key, now_ns, step.batch * (step.drafted + 1))))
        assembler.add_counts(step.counts(key, now_ns))
        for rank in range(ranks):
            assembler.add_timing(rank, step.device_timing(key, now_ns, label, ranks))
        now_ns += step.step_ns
        if key % 10 == 9:
            writer.append(assembler.take(), known)
    writer.append(assembler.take(), known)
    if model:
        traces = {n: burst_trace(model, n, ranks, len(BURST)).zipped() for n in range(ranks)}
        burst = read_burst(traces, dict.fromkeys(traces, profiled), len(BURST), known)
        outcome = {"asked_steps": 5, "steps": burst.steps, "stall_ms": STALL_MS}
        outcome |= {"ended": "it had its steps", "problem": burst.problem}
        writer.append(burst.tables, known.updated(burst.facts | {"burst": outcome}))
    if windows:
        traced = _read_windows(windows, known)
        outcome = CONTINUOUS | {"steps": traced.steps} | known.continuous
        writer.append(traced.tables, known.updated(traced.facts | {"continuous": outcome}))
    writer.close()
    return path


def _read_windows(windows, facts):
    """Windows fill a burst's frames, so they are read as one. That drops a first step."""
    ranks, traces = facts.ranks, {}
    for rank in range(ranks):
        trace = Trace(rank, ranks)
        for label, (model, _) in enumerate([windows[0], *windows]):
            model.run(trace, f"specprof step {label}", PHASE_SPANS, rank == ranks - 1)
        traces[rank] = trace.zipped()
    steps = {label: step for label, (_, step) in enumerate(windows, 1)}
    return read_burst(traces, dict.fromkeys(traces, steps), len(steps), facts)


def gpu_report(path, steps, *arguments, baseline=82.0, estimator=None, **options):
    """The JSON of a new recording, with its `text`."""
    path.unlink(missing_ok=True)
    write_gpu_recording(path, steps, *arguments, **options)
    report = analyse(specprof.load(path), baseline, estimator=estimator)
    return json_with_text(report)


def in_windows(steps, model, every=20, length=5):
    """The same steps, with the last few of each stretch traced."""
    return [
        replace(step, traced=model) if at % every >= every - length else step
        for at, step in enumerate(steps)
    ]
