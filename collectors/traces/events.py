"""One rank's trace, reduced to the few numbers that matter of each event."""

from __future__ import annotations

import re
import zlib
from array import array
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from specprof.collectors.engines.outline import Span
from specprof.collectors.engines.registry import ENGINES
from specprof.collectors.probe.kernel_names import Meaning, meaning_of
from specprof.collectors.traces.stream import BadTrace, EventStream
from specprof.collectors.user_files import UserFile
from specprof.model.facts import MOST_RANKS
from specprof.model.tables import Rows
from specprof.records import ABSENT, LONGEST_KERNEL_NAME, KernelClass

FORMATS = {name: found for name, engine in ENGINES.items() if (found := engine.trace_format())}
KNOWN_SPAN = re.compile("|".join(["specprof ", *(each.span_names for each in FORMATS.values())]))
FRAMES = {
    name: re.compile(f"(?:{pattern})$")
    for each in FORMATS.values()
    for name, pattern in each.frames.items()
}
LINE_NUMBER = re.compile(r"\(\d+\)(?=: )")
LONGEST_FRAME = 300  # of its end, which has the file and the function
MOST_KERNELS = 20_000_000
MOST_KINDS = 100_000
MOST_SPANS = 1_000_000
LATEST_NS = 4 * 10**18  # two of these still fit 64 bits
LONGEST_NS = 3600 * 10**9
COPIES = frozenset({"gpu_memcpy", "gpu_memset", "Memcpy", "Memset"})
DEVICE_WORK = COPIES | {"kernel", "Kernel"}
RUNTIME = frozenset({"cuda_runtime", "cuda_driver", "Runtime"})
HOST_COLLECTIVE = re.compile(r"gloo:|\w+::shm_(all_?reduce|all_?gather|gather)$")
ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
ELEMENT_BYTES |= dict.fromkeys(("Byte", "Char", "Bool", "Float8_e4m3fn", "Float8_e5m2"), 1)


class LaunchKind(IntEnum):
    COPY = 0
    KERNEL = 1
    GRAPH = 2


class KernelKind(NamedTuple):
    """What many kernels share."""

    name: str
    meaning: Meaning
    bytes: int = ABSENT
    group: int = 0  # the same on each rank of a group; 0 where the trace does not say
    group_size: int = ABSENT


@dataclass
class Trace:
    """Times count from `base_ns`. On a CPU, the collectives stand in for kernels."""

    rank: int | None
    world_size: int | None
    version: str | None
    base_ns: int
    ran_on_gpu: bool
    has_kernels: bool
    kinds: list[KernelKind]
    work: Rows  # start_ns, duration_ns, kind, stream, correlation
    launches: Rows  # correlation, start_ns, LaunchKind
    spans: list[Span]
    malformed_events: int
    hides_graphs: bool = False  # it does not show the kernels inside them


def read_trace(file: UserFile) -> Trace:
    stream, rows, malformed = EventStream(file), EventRows(), 0
    for event in stream:
        try:
            if event.get("ph") == "X":
                rows.add(event)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            malformed += 1
    about = stream.header("distributedInfo")
    about = about if isinstance(about, dict) else {}
    backend = str(about.get("backend"))
    versions = [stream.header(f.version_header) for f in FORMATS.values() if f.version_header]
    sees_gpu = bool(stream.header("deviceProperties")) and backend != "gloo"
    return Trace(
        rank=_whole(about.get("rank"), MOST_RANKS),
        world_size=_whole(about.get("world_size"), MOST_RANKS) or None,
        version=next((version for version in versions if isinstance(version, str)), None),
        base_ns=_whole(stream.header("baseTimeNanoseconds"), LATEST_NS) or 0,
        ran_on_gpu=rows.names_gpu_work or sees_gpu or backend == "nccl",
        has_kernels=bool(rows.on_device),
        kinds=rows.kinds,
        # Beside a GPU, gloo only carries the scheduler's messages.
        work=np.frombuffer(rows.on_device or rows.on_host, np.int64).reshape(-1, 5),
        launches=np.frombuffer(rows.launches, np.int64).reshape(-1, 3),
        spans=sorted(rows.spans),
        malformed_events=malformed,
    )


class EventRows:
    """What is kept of the events so far."""

    def __init__(self) -> None:
        self.on_device, self.on_host, self.launches = array("q"), array("q"), array("q")
        self.names_gpu_work = False  # even in events that are malformed
        self.spans: list[Span] = []
        self.kinds: list[KernelKind] = []
        self._kind_numbers: dict[tuple[Any, ...], int] = {}

    def add(self, event: dict[str, Any]) -> None:
        category, name = event.get("cat"), event["name"]
        if category in DEVICE_WORK:
            self.names_gpu_work = True
            self._add_work(self.on_device, event)
        elif category in RUNTIME:
            if (launch := launch_kind(name)) is not None:
                self.names_gpu_work = True
                row = (_correlation(event["args"]), _ns(event["ts"], LATEST_NS), launch)
                _append(self.launches, row)
        elif category in ("user_annotation", "cpu_op"):
            if HOST_COLLECTIVE.match(name):
                self._add_work(self.on_host, event)
            elif KNOWN_SPAN.match(name):
                self._add_span(name[:200], event)
        elif category == "python_function" and (known := _frame_name(name[-LONGEST_FRAME:])):
            self._add_span(known, event)

    def _add_span(self, name: str, event: dict[str, Any]) -> None:
        if len(self.spans) >= MOST_SPANS:
            raise BadTrace(f"has over {MOST_SPANS:,} spans")
        start_ns, duration_ns = _times_ns(event)
        self.spans.append(Span(start_ns, start_ns + duration_ns, name, hash(event.get("pid"))))

    def _add_work(self, rows: array[int], event: dict[str, Any]) -> None:
        arguments = event.get("args", {})
        name, is_copy = event["name"][:LONGEST_KERNEL_NAME], event["cat"] in COPIES
        stated_op, *message = _message(arguments)
        key = (name, is_copy, stated_op, *message)
        if key not in self._kind_numbers:
            if len(self.kinds) >= MOST_KINDS:
                raise BadTrace(f"has over {MOST_KINDS:,} different kernels")
            meaning = Meaning(KernelClass.COPY) if is_copy else meaning_of(name, stated_op)
            self._kind_numbers[key] = len(self.kinds)
            self.kinds.append(KernelKind(name, meaning, *message))
        stream = _whole(event.get("tid"), 2**31) or 0
        correlation = _correlation(arguments) if "correlation" in arguments else ABSENT
        _append(rows, (*_times_ns(event), self._kind_numbers[key], stream, correlation))


def _append(rows: array[int], row: tuple[int, ...]) -> None:
    if len(rows) >= MOST_KERNELS * len(row):
        raise BadTrace(f"has over {MOST_KERNELS:,} kernels")
    rows.fromlist(list(row))  # all of it, or none


def launch_kind(name: str) -> LaunchKind | None:
    if "GraphLaunch" in name:
        return LaunchKind.GRAPH
    if "Launch" in name and "Kernel" in name:
        return LaunchKind.KERNEL
    return LaunchKind.COPY if "Memcpy" in name or "Memset" in name else None


@lru_cache(maxsize=2**14)
def _frame_name(frame: str) -> str | None:
    """An engine's name for it. torch writes "path/file.py(12): function"."""
    frame = LINE_NUMBER.sub("", frame).replace("\\", "/")
    return next((name for name, pattern in FRAMES.items() if pattern.search(frame)), None)


def _message(arguments: dict[str, Any]) -> tuple[Any, ...]:
    """The operation, size, group and group size, where torch.distributed states them."""
    if "Collective name" not in arguments:
        return ("",)
    elements = _whole(arguments.get("In msg nelems"), 2**40)
    element_bytes = ELEMENT_BYTES.get(arguments.get("dtype", ""))
    return (
        str(arguments["Collective name"])[:40],
        ABSENT if elements is None or element_bytes is None else elements * element_bytes,
        zlib.crc32(ascii(arguments.get("Process Group Ranks")).encode()),
        _whole(arguments.get("Group size"), MOST_RANKS) or ABSENT,
    )


def _correlation(arguments: dict[str, Any]) -> int:
    number = _whole(arguments["correlation"], 2**63 - 1)
    if number is None:
        raise ValueError("not an id")
    return number


def _times_ns(event: dict[str, Any]) -> tuple[int, int]:
    return _ns(event["ts"], LATEST_NS), _ns(event["dur"], LONGEST_NS)


def _ns(microseconds: Any, most_ns: int) -> int:
    # A float would lose the nanoseconds of a time since 1970.
    if type(microseconds) not in (int, Decimal) or not 0 <= microseconds <= most_ns // 1000:
        raise ValueError("not a time")
    nanoseconds: int = round(microseconds * 1000)
    return nanoseconds


def _whole(value: Any, most: int) -> int | None:
    """Tools that rewrite JSON may turn 2 into 2.0."""
    is_number = type(value) in (int, Decimal, float) and 0 <= value <= most
    return int(value) if is_number and value == int(value) else None
