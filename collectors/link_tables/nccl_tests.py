"""The tables of nccl-tests. All of its programs print alike, so the rows must tell them apart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import median
from typing import NamedTuple

from specprof.model.link import LinkTable

ELEMENT_BYTES = {
    **dict.fromkeys(("int8", "uint8", "char", "f8e4m3", "f8e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "int", "float"), 4),
    **dict.fromkeys(("int64", "uint64", "double"), 8),
}
REDUCTIONS = ("sum", "prod", "max", "min", "avg", "mulsum")
NUMBER = r"\d{1,9}(?:\.\d+)?(?:e[+-]\d\d)?"
# Old versions lack redop or root. The column after busbw shows that the row was not cut before.
ROW = re.compile(
    rf"(?<![\d.])(?P<size>\d{{1,13}}) (?P<count>\d{{1,13}}) (?P<type>{'|'.join(ELEMENT_BYTES)})"
    rf"(?: (?P<redop>[a-z]+))?(?: (?P<root>-1|\d+))? (?P<us>{NUMBER})"
    rf" (?P<algbw>\d+\.\d+) (?P<busbw>\d+\.\d+) (?:\d|N/A)"
)
PROGRAM = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?\b")
OTHER_PROGRAMS = re.compile(
    r"all_gather|alltoallv?|broadcast|gather|hypercube|reduce|reduce_scatter|scatter|sendrecv"
)
RANK = re.compile(r"\bRank (\d{1,6}) (?:Group (\d+) )?Pid ")
TRANSPORT = re.compile(r"NCCL INFO .* via (P2P|SHM|NET)\b")
ROUNDING_GB_PER_S = 0.0051
MOST_RANKS = 1024


class NcclRow(NamedTuple):
    size_bytes: int
    latency_us: float
    algorithm_gb_per_s: float
    bus_gb_per_s: float
    is_like_all_reduce: bool


@dataclass
class NcclRun:
    """One table, and what was printed above it."""

    program: str | None = None
    listed_ranks: int = 0
    has_cpu_times: bool = False
    transports: set[str] = field(default_factory=set)
    rows: list[NcclRow] = field(default_factory=list)


def tables(lines: list[str]) -> Iterator[LinkTable | str]:
    """Each table, or why it is of no use. The lines have single spaces between their words."""
    for run in _runs(lines):
        if run.rows:
            yield _table(run)


def _runs(lines: list[str]) -> Iterator[NcclRun]:
    run = NcclRun()
    for line in lines:
        if row := _row(line):
            if run.rows and row.size_bytes < run.rows[-1].size_bytes:  # another type, or cycle
                yield run
                run = replace(run, rows=[])
            run.rows.append(row)
            continue
        program, rank = PROGRAM.search(line), RANK.search(line)
        if run.rows and (program or rank or "nThread" in line):
            yield run
            run = NcclRun()
        if program and "concluded" not in line:
            run.program = program[1]
        if rank and rank[2] in (None, "0"):
            run.listed_ranks = max(run.listed_ranks, int(rank[1]) + 1)
        if transport := TRANSPORT.search(line):
            run.transports.add(transport[1])
        run.has_cpu_times |= " cputime " in line
    yield run


def _row(line: str) -> NcclRow | None:
    match = ROW.search(line)
    if match is None:
        return None
    size, latency_us, algbw = int(match["size"]), float(match["us"]), float(match["algbw"])
    if not size or not 0 < latency_us < 1e8:
        return None
    is_like_all_reduce = (
        size == int(match["count"]) * ELEMENT_BYTES[match["type"]]  # else each rank has a share
        and match["redop"] in REDUCTIONS
        and match["root"] in (None, "-1")
    )
    # Where other output has split a row, its time and its bandwidth do not agree.
    error_gb_per_s = abs(size / latency_us / 1000 - algbw)
    if is_like_all_reduce and error_gb_per_s > 2 * ROUNDING_GB_PER_S + 0.05 * algbw:
        return None
    return NcclRow(size, latency_us, algbw, float(match["busbw"]), is_like_all_reduce)


def _table(run: NcclRun) -> LinkTable | str:
    if run.program and OTHER_PROGRAMS.fullmatch(run.program):
        return f"it is from {run.program}_perf, not all-reduce"
    if run.has_cpu_times:
        return "it has the CPU's launch times (-C 1), not the all-reduce's"
    fitting = _rank_counts_that_fit(run.rows)
    is_send_receive = fitting == [2] and run.listed_ranks > 2
    if is_send_receive or not all(row.is_like_all_reduce for row in run.rows):
        return "its rows are those of another collective, not all-reduce"
    # A paste may have lost some of the lines that list the ranks.
    ranks = fitting[0] if len(fitting) == 1 else run.listed_ranks or None
    by_size = groupby(run.rows, key=lambda row: row.size_bytes)  # a size may be run many times
    latency_us = {size: median(row.latency_us for row in rows) for size, rows in by_size}
    transport = "+".join(sorted(run.transports)) or None
    return LinkTable(latency_us, "nccl-tests", ranks, "cuda", transport)


def _rank_counts_that_fit(rows: list[NcclRow]) -> list[int]:
    """An all-reduce of n ranks prints busbw = algbw x 2(n - 1)/n. The fastest row shows it best."""
    row = max(rows, key=lambda row: row.algorithm_gb_per_s)
    factors = {n: 2 * (n - 1) / n for n in range(1, MOST_RANKS + 1)}
    return [
        n
        for n, factor in factors.items()
        if abs(row.bus_gb_per_s - factor * row.algorithm_gb_per_s)
        <= ROUNDING_GB_PER_S * (1 + factor)
    ]
