"""One export's events, divided into a trace for each process and GPU."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.engines.outline import Span
from specprof.collectors.probe.kernel_names import Meaning, meaning_of
from specprof.collectors.traces.events import (
    KNOWN_SPAN,
    LATEST_NS,
    LONGEST_NS,
    MOST_KERNELS,
    MOST_KINDS,
    MOST_SPANS,
    KernelKind,
    LaunchKind,
    Trace,
    launch_kind,
)
from specprof.collectors.traces.nsight.database import MISSING, Database
from specprof.collectors.traces.stream import BadTrace
from specprof.model.tables import Rows
from specprof.records import ABSENT, KernelClass

KERNELS, GRAPHS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
# What the rows of each table without names are. A kernel's kind follows these.
UNNAMED_WORK = {
    GRAPHS: KernelKind("CUDA graph (kernels not traced)", Meaning(KernelClass.OTHER)),
    "CUPTI_ACTIVITY_KIND_MEMCPY": KernelKind("Memcpy", Meaning(KernelClass.COPY)),
    "CUPTI_ACTIVITY_KIND_MEMSET": KernelKind("Memset", Meaning(KernelClass.COPY)),
}
WHOLE_GRAPH = 0  # its kind
NAME_COLUMNS = ("demangledName", "shortName")  # only the first tells a fused all-reduce
THREAD_BITS = 24  # the lowest of a globalTid. The others are its process's globalPid
EARLIEST_NS = -LONGEST_NS  # times count from the session's start, and a range may precede that
MOST_WORKERS = 1024


class Worker(NamedTuple):
    device: int
    process: int


class Export:
    """Times count from EARLIEST_NS. Each table is read once, since none has an index."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._malformed = self._kept = 0
        self._kinds_by_name: dict[int, int] = {}  # of kernels, by the id of their name
        self._work: defaultdict[Worker, array[int]] = defaultdict(lambda: array("q"))
        self._graph_launches: defaultdict[Worker, set[int]] = defaultdict(set)
        for table in (KERNELS, *UNNAMED_WORK):
            self._read_work(table)
        kernel_names, self._launch_kinds, self._span_names = self._read_strings()
        named = (kernel_names.get(name, "unnamed kernel") for name in self._kinds_by_name)
        self._kinds = [*UNNAMED_WORK.values(), *(KernelKind(n, meaning_of(n)) for n in named)]
        self._calls, self._spans = self._read_launches(), self._read_spans()

    def traces(self) -> Iterator[Trace]:
        """In the order of their GPUs. Without a GPU, one for each process that has spans."""
        started = self._database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"]).fetchone()
        base_ns = started[0] if started and 0 <= started[0] <= LATEST_NS else 0
        sees_gpu = self._database.rows("TARGET_INFO_GPU", ["id"]).fetchone() is not None
        workers = set(self._work) or {Worker(0, _process(thread)) for thread in self._spans}
        for worker in sorted(workers):
            work = np.frombuffer(self._work[worker], np.int64).reshape(-1, 5)
            work = _without_graphs_seen_twice(work)
            calls = self._own_launches(worker, work)
            launches = self._with_graphs_known(worker, calls[:, :3])
            yield Trace(
                rank=None,
                world_size=None,
                version=None,
                base_ns=base_ns + EARLIEST_NS,
                ran_on_gpu=sees_gpu or bool(len(work) or len(calls)),
                has_kernels=bool(len(work)),
                kinds=self._kinds,
                work=work,
                launches=launches,
                spans=self._own_spans(worker, set(np.unique(calls[:, 3]).tolist())),
                malformed_events=self._malformed,
                hides_graphs=_hides_graphs(work, launches),
            )
            self._malformed = 0  # they count once

    def _read_work(self, table: str) -> None:
        name = next((n for n in NAME_COLUMNS if n in self._database.columns(table)), "none")
        columns = ("streamId", "correlationId", "deviceId", "globalPid", "graphNodeId", name)
        for rows in self._timed_rows(table, columns):
            start_ns, end_ns, stream, correlation, _, _, node, names = rows.T
            kind = self._kernel_kinds(names) if table == KERNELS else [*UNNAMED_WORK].index(table)
            correlation = np.maximum(correlation, ABSENT)
            each = (start_ns, end_ns - start_ns, kind, stream.clip(0, 2**31), correlation)
            work = np.column_stack(np.broadcast_arrays(*each))
            is_in_graph = ((node > 0) | (table == GRAPHS)) & (correlation != ABSENT)
            for device, process in set(zip(*rows[:, 4:6].T.tolist(), strict=True)):
                worker = Worker(device, _process(process))
                is_own = (rows[:, 4] == device) & (rows[:, 5] == process)
                self._work[worker].frombytes(work[is_own].tobytes())
                self._graph_launches[worker].update(correlation[is_own & is_in_graph].tolist())
                _check(len(self._work), MOST_WORKERS, "processes and GPUs")
            self._kept += len(rows)
            _check(self._kept, MOST_KERNELS, "kernels")

    def _kernel_kinds(self, names: Rows) -> Rows:
        ids, positions = np.unique(names, return_inverse=True)
        known = self._kinds_by_name
        kinds = [known.setdefault(name, len(UNNAMED_WORK) + len(known)) for name in ids.tolist()]
        _check(len(known), MOST_KINDS, "different kernels")
        return np.array(kinds, np.int64)[positions]

    def _read_strings(self) -> tuple[dict[int, str], dict[int, LaunchKind], dict[int, str]]:
        """Those that name kernels, launches and spans, by their ids."""
        kernels, launches, spans = {}, {}, {}
        for number, text in self._database.rows("StringIds", ["id"], "value"):
            if number in self._kinds_by_name:
                kernels[number] = text
            elif text.startswith("cu") and (kind := launch_kind(text)) is not None:
                launches[number] = kind
            if KNOWN_SPAN.match(text):
                spans[number] = text
            _check(len(launches) + len(spans), MOST_SPANS, "names of spans")
        return kernels, launches, spans

    def _read_launches(self) -> Rows:
        """Each has its correlation, start_ns, LaunchKind and thread."""
        kinds = {MISSING: LaunchKind.COPY, **self._launch_kinds}  # which need not run anything
        names = np.array(sorted(kinds), np.int64)
        kind_of_name = np.array([kinds[name] for name in names.tolist()], np.int64)
        kept = array("q")
        for rows in self._timed_rows(CALLS, ("correlationId", "globalTid", "nameId")):
            start_ns, _, correlation, thread, name = rows[np.isin(rows[:, 4], names)].T
            kind = kind_of_name[np.searchsorted(names, name)]
            launches = np.column_stack([correlation, start_ns, kind, thread])
            kept.frombytes(launches[correlation >= 0].tobytes())
            _check(len(kept) // 4, MOST_KERNELS, "launches")
        return np.frombuffer(kept, np.int64).reshape(-1, 4)

    def _read_spans(self) -> dict[int, list[Span]]:
        """By thread. A range has its text, or the id of a registered string. A mark has no end."""
        spans, count = defaultdict(list), 0
        rows = self._database.rows("NVTX_EVENTS", ("start", "end", "globalTid", "textId"), "text")
        for start_ns, end_ns, thread, text_id, text in rows:
            name = text or self._span_names.get(text_id, "")
            if EARLIEST_NS <= start_ns <= end_ns <= LATEST_NS and KNOWN_SPAN.match(name):
                spans[thread].append(Span(start_ns - EARLIEST_NS, end_ns - EARLIEST_NS, name, 0))
                _check(count := count + 1, MOST_SPANS, "spans")
        return spans

    def _timed_rows(self, table: str, columns: tuple[str, ...]) -> Iterator[Rows]:
        """Each begins with its start and end. Both are 0 where CUPTI could not time it."""
        for rows in self._database.numbers(table, ("start", "end", *columns)):
            start_ns, end_ns = rows[:, 0], rows[:, 1]
            is_sound = (start_ns >= EARLIEST_NS) & (start_ns <= end_ns) & (end_ns <= LATEST_NS)
            is_sound &= (end_ns - start_ns <= LONGEST_NS) & ((start_ns != 0) | (end_ns != 0))
            self._malformed += int((~is_sound).sum())
            rows[:, :2] -= EARLIEST_NS
            yield rows[is_sound]

    def _own_launches(self, worker: Worker, work: Rows) -> Rows:
        """Each process has correlation ids of its own, which its GPUs share."""
        calls = self._calls[_is_of(self._calls[:, 3], worker.process)]
        for other, rows in self._work.items():
            if other.process == worker.process and other != worker:
                theirs = np.isin(calls[:, 0], np.frombuffer(rows, np.int64)[4::5])
                calls = calls[~theirs | np.isin(calls[:, 0], work[:, 4])]
        return calls

    def _with_graphs_known(self, worker: Worker, launches: Rows) -> Rows:
        """The work itself says whether it ran in a graph, even where calls were not traced."""
        graphs = np.fromiter(self._graph_launches[worker], np.int64)
        if not len(launches):
            return np.column_stack(np.broadcast_arrays(graphs, 0, int(LaunchKind.GRAPH)))
        launches[np.isin(launches[:, 0], graphs), 2] = LaunchKind.GRAPH
        return launches

    def _own_spans(self, worker: Worker, launching_threads: set[int]) -> list[Span]:
        """Where a thread drives each of a process's GPUs, each thread marks its own steps."""
        threads = {thread for thread in self._spans if _is_of(thread, worker.process)}
        chosen = threads & launching_threads or threads
        return sorted(span for thread in chosen for span in self._spans[thread])


def _process(global_id: int) -> int:
    return global_id >> THREAD_BITS


def _is_of(threads: Rows | int, process: int) -> NDArray[np.bool_]:
    """An export that names no processes is of one."""
    is_unnamed = np.equal(threads, MISSING) | (process == _process(MISSING))
    return np.asarray(is_unnamed | (np.right_shift(threads, THREAD_BITS) == process))


def _without_graphs_seen_twice(work: Rows) -> Rows:
    is_whole = work[:, 2] == WHOLE_GRAPH
    if not is_whole.any():
        return work
    is_twice = is_whole & (work[:, 4] != ABSENT) & np.isin(work[:, 4], work[~is_whole, 4])
    return np.compress(~is_twice, work, axis=0)


def _hides_graphs(work: Rows, launches: Rows) -> bool:
    """Its graphs were traced whole, or not at all."""
    graphs = launches[launches[:, 2] == LaunchKind.GRAPH, 0]
    are_untraced = len(graphs) and not np.isin(graphs, work[:, 4]).any()
    return bool(are_untraced or (work[:, 2] == WHOLE_GRAPH).any())


def _check(count: int, most: int, what: str) -> None:
    if count > most:
        raise BadTrace(f"has over {most:,} {what}")
