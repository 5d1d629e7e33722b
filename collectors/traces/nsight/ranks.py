"""The ranks in some exports of one run. Nsight states none, so each busy GPU counts as one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from specprof.collectors.engines.registry import title_of
from specprof.collectors.traces.events import FORMATS, Trace
from specprof.collectors.traces.nsight.database import DAMAGE, Database, is_export
from specprof.collectors.traces.nsight.events import Export
from specprof.collectors.traces.ranks import RankTrace, check_same_run, rank_trace
from specprof.collectors.traces.reading import as_recording
from specprof.collectors.traces.stream import BadTrace
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import KernelClass
from specprof.redaction import plain_text

RANK_IN_NAME = re.compile(r"(?:rank|TP)[-_]?(\d{1,4})(?!\d)")  # after `worker` stands a pid
LEAST_BUSY_SHARE = 0.05  # of the busiest GPU's kernel time. A front end may touch a GPU too
PROFILE_AGAIN = (
    "Profile again with `nsys profile --trace=cuda,nvtx --trace-fork-before-exec=true`, "
    "while the server has traffic."
)


def read_exports(paths: Mapping[str, Path | None]) -> tuple[Tables, Facts]:
    """`paths` is keyed by the name that messages give each. Text from a pipe has none."""
    reads: list[RankTrace] = []
    left_out = 0
    for name, path in _exports(paths).items():
        traces = _traces(name, path)
        found = [read for trace in _busy(traces) if (read := rank_trace(name, trace))]
        found = [read for read in found if read.outline.steps] or found
        if not found:
            raise SpecprofError(f"{name} holds no CUDA kernel. {PROFILE_AGAIN}")
        left_out += len(traces) - len(found)
        reads += found
        check_same_run(reads[0], reads[-1])
        reads = [replace(read, profile=read.profile.shortened(len(reads))) for read in reads]

    ranks, notices = _numbered(reads), []
    if len(ranks) > 1:
        for read in reads:
            read.trace.world_size = max(ranks) + 1
        notices.append(
            f"Nsight does not state ranks, so these {len(ranks)} are taken to be of one replica, "
            "with none on another machine"
        )
    if not (reads[0].outline.steps and reads[0].outline.states_kinds):
        ways = (f"{title_of(n)} with {f.for_nvtx}" for n, f in FORMATS.items() if f.for_nvtx)
        notices.append(f"to have NVTX mark each step and its size, start {', or '.join(ways)}")
    if left_out:
        notices.append(f"processes or GPUs that do not run the model, left out: {left_out}")
    return as_recording(ranks, notices)


def _exports(paths: Mapping[str, Path | None]) -> dict[str, Path]:
    exports = {}
    for name, path in paths.items():
        if path is None or not is_export(path):
            raise SpecprofError(
                f"{plain_text(name)} is not an export of Nsight Systems, and cannot be read "
                "together with one. Name either."
            )
        exports[plain_text(name)] = path
    return exports


def _traces(name: str, path: Path) -> list[Trace]:
    try:
        with closing(Database(path)) as database:
            return list(Export(database).traces())
    except DAMAGE:
        raise SpecprofError(
            f"{name} is an export of Nsight Systems that is cut short or damaged. Make it again "
            "with `nsys export --type sqlite --force-overwrite true`."
        ) from None
    except BadTrace as error:
        raise SpecprofError(
            f"{name} {error}. Profile for less time, or export a part with `nsys export --times`."
        ) from None


def _busy(traces: list[Trace]) -> list[Trace]:
    """Those that make collectives, or have a fair share of the kernels. On a CPU, all."""
    times_ns = [_time_by_class_ns(trace) for trace in traces]
    kernels_ns = [each.sum() - each[KernelClass.COPY] for each in times_ns]
    least_ns = max(LEAST_BUSY_SHARE * max(kernels_ns, default=0), 1)
    return [
        trace
        for trace, by_class_ns, ns in zip(traces, times_ns, kernels_ns, strict=True)
        if ns >= least_ns or by_class_ns[KernelClass.COLLECTIVE] or not trace.ran_on_gpu
    ]


def _time_by_class_ns(trace: Trace) -> np.ndarray:
    classes = np.array([kind.meaning.kernel_class for kind in trace.kinds], np.int8)
    return np.bincount(classes[trace.work[:, 2]], trace.work[:, 1], len(KernelClass))


def _numbered(reads: list[RankTrace]) -> dict[int, RankTrace]:
    """By their files' names where those tell them all apart, and else in order."""
    in_names = [RANK_IN_NAME.search(Path(read.file_name).name) for read in reads]
    numbers = [int(found[1]) for found in in_names if found]
    if len(set(numbers)) < len(reads):
        return dict(enumerate(reads))
    return dict(sorted(zip(numbers, reads, strict=True), key=lambda pair: pair[0]))
