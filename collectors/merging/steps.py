"""The merged steps: each rank's record is put together again, and matched as when recording."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from specprof.collectors.assembly.step_rows import NO_REQUESTS, timing_rows
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.merging.replica_parts import Replica, ReplicaPart
from specprof.model.tables import Columns, Rows, Tables, as_rows, chosen
from specprof.records import ABSENT, COLLECTIVE_FIELDS, SPAN_FIELDS, Clock, Part

COUNT_TABLES = ("steps", "requests", "acceptance", "drafters")
PHASE_PARTS = {"draft_ns": Part.DRAFT, "verify_ns": Part.VERIFY, "sample_ns": Part.SAMPLE}
RANK_LIMIT = 2**22


class MergedSteps:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.count = sum(len(replica[0].own_steps) for replica in replicas)
        self.unshared = 0  # steps that some node did not record
        self.without_calls = 0  # steps whose single collectives some node has not kept
        self._replicas = replicas

    def tables(self, steps: range) -> Tables:
        tables: Tables = defaultdict(list)
        for replica in self._replicas:
            for name in COUNT_TABLES:
                tables[name].append(as_rows(name, _read(replica[0], name, steps)))
            self._add_times(tables, replica, steps)
        joined = {name: np.concatenate(arrays) for name, arrays in tables.items()}
        return {n: [r[np.argsort(r[:, 0], kind="stable")]] for n, r in joined.items() if len(r)}

    def _add_times(self, tables: Tables, replica: Replica, steps: range) -> None:
        by_step: defaultdict[int, dict[int, Timing]] = defaultdict(dict)
        thinned: set[int] = set()
        for part in replica:
            for step, rank, timing in _timings(part, steps):
                by_step[step][rank] = timing
            is_thinned = (part.own_steps < part.recording.first_whole_step) & _is_among(part, steps)
            thinned.update(part.merged_steps[is_thinned].tolist())
        rank_count = sum(len(part.own_ranks) for part in replica)
        for step, counts in _results(replica, steps):
            timings = dict(sorted(by_step[step].items()))
            is_shared = len(timings) == rank_count
            is_whole = is_shared and step not in thinned
            self.unshared += not is_shared
            self.without_calls += is_shared and not is_whole
            for name, rows in timing_rows(step, counts, timings, is_whole):
                if is_whole or name != "step_times":
                    tables[name].append(rows)


def _is_among(part: ReplicaPart, steps: range) -> np.ndarray:
    return (part.merged_steps >= steps.start) & (part.merged_steps < steps.stop)


def _read(part: ReplicaPart, table: str, steps: range) -> Columns:
    own = part.own_steps[_is_among(part, steps)]
    extent = range(int(own[0]), int(own[-1]) + 1) if len(own) else range(0)
    return part.renumbered(part.recording.table(table, extent))


def _results(replica: Replica, steps: range) -> Iterator[tuple[int, Counts]]:
    """With the times at which they arrived, for where nothing else keeps time."""
    lead, probe_ns = replica[0], _probe_ns(replica, steps)
    results, times = _read(lead, "steps", steps), _read(lead, "step_times", steps)
    times = chosen(times, np.isin(times["clock"], [Clock.RESULTS, Clock.LATE_RESULTS]))
    previous_ns = dict(zip(times["step"].tolist(), times["start_ns"].tolist(), strict=True))
    columns = (results[name].tolist() for name in ("step", "result_ns", "kind"))
    for step, at_ns, kind in zip(*columns, strict=True):
        counts = Counts(0, at_ns, previous_ns.get(step, ABSENT), kind, 0, 0, 0, NO_REQUESTS)
        yield step, counts._replace(probe_ns=probe_ns.get(step, ABSENT))


def _probe_ns(replica: Replica, steps: range) -> dict[int, int]:
    """By step. A node keeps only the sum of its scheduler's and its mean rank's.

    So the lead's ranks stand for all, unless the scheduler had that node to itself.
    """
    lead, workers = replica[0], [part for part in replica[1:] if part.own_ranks]
    of_lead = _own_probe_ns(lead, steps)
    if lead.own_ranks or not workers:
        return of_lead
    of_ranks = [each for w in workers for each in [_own_probe_ns(w, steps)] * len(w.own_ranks)]
    return {
        step: ns + sum(each[step] for each in of_ranks) // len(of_ranks)
        for step, ns in of_lead.items()
        if all(step in each for each in of_ranks)
    }


def _own_probe_ns(part: ReplicaPart, steps: range) -> dict[int, int]:
    times = _read(part, "step_times", steps)
    times = chosen(times, times["probe_ns"] != ABSENT)
    return dict(zip(times["step"].tolist(), times["probe_ns"].tolist(), strict=True))


def _timings(part: ReplicaPart, steps: range) -> Iterator[tuple[int, int, Timing]]:
    spans_of = _by_step_and_rank(_read(part, "spans", steps), SPAN_FIELDS)
    calls_of = _by_step_and_rank(_read(part, "collectives", steps), COLLECTIVE_FIELDS)
    conditions = {row["step"]: row for row in _dicts(_read(part, "step_times", steps))}
    for row in _dicts(_read(part, "rank_steps", steps)):
        step, rank, start_ns, step_ns = (row[n] for n in ("step", "rank", "start_ns", "step_ns"))
        whole = conditions.get(step, {})
        measured = sum(int(bit) for name, bit in PHASE_PARTS.items() if row[name] != ABSENT)
        if whole.get("collectives_ns", ABSENT) != ABSENT:
            measured += Part.COLLECTIVES
        period = (start_ns, step_ns) if row["clock"] == Clock.DEVICE else None
        graphs = (whole.get("graph_mode", ABSENT), whole.get("draft_replays", ABSENT))
        burst_step = 0 if whole.get("profiled") == 1 else ABSENT
        header = (0, start_ns + step_ns, start_ns, row["thread"], measured)
        spans, calls = spans_of(step, rank), calls_of(step, rank)
        yield step, rank, Timing(*header, spans, calls, period, *graphs, burst_step)


def _dicts(columns: Columns) -> Iterator[dict[str, int]]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _by_step_and_rank(columns: Columns, fields: Sequence[str]) -> Callable[[int, int], Rows]:
    keys = columns["step"] * RANK_LIMIT + columns["rank"]
    order = np.argsort(keys, kind="stable")
    rows = np.stack([columns[name][order] for name in fields], axis=1)
    found, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    places = dict(zip(found.tolist(), map(slice, starts, starts + sizes), strict=True))
    return lambda step, rank: rows[places.get(step * RANK_LIMIT + rank, slice(0))]
