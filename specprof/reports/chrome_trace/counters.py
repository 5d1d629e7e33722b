"""The trace's counters: of each step, of each GPU, and of a log's or an endpoint's windows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from specprof.analysis.measure.runs import RunSummary
from specprof.analysis.series.window_figures import window_figures
from specprof.model.facts import Facts
from specprof.model.tables import Columns, chosen
from specprof.model.time_range import NS_PER_S, TimeRange, limits_ns, nothing_there
from specprof.records import StepKind
from specprof.reports.chrome_trace.events import Events, counter, rows_by_time, track_name
from specprof.reports.chrome_trace.period import Period

KB_PER_MB = 1000
RATE = ("tok/s", "over all requests")
STEP_COUNTERS = {
    "accepted": ("accepted tokens", "in the step"),
    "drafted": ("drafted tokens", "in the step"),
    "batch": ("requests", "running"),
    "waiting": ("requests", "waiting"),
}
PCIE_COUNTERS = {"tx_kb_per_s": "sent", "rx_kb_per_s": "received"}
# The two parts of the name of each figure's track. Without a second, it says how well it is known.
WINDOW_COUNTERS = {
    "tokens_per_s": ("tok/s", ""),
    "accepted": ("accepted tokens", ""),
    "drafted": ("drafted tokens", ""),
    "accept_length": ("accept length", ""),
    "tokens_per_step": ("tokens per step", ""),
    "step_ms": ("step ms", ""),
    "draft_ms": ("draft ms", ""),
    "verify_ms": ("verify ms", ""),
    "running": ("requests", "running"),
    "waiting": ("requests", "waiting"),
    "kv_percent": ("KV cache", "% in use"),
}


def step_counters(
    batches: Iterable[Columns], origin_ns: int, pid: int, facts: Facts
) -> Iterator[Events]:
    """Each holds from a step's start, and is written only where it changes."""
    shown: dict[tuple[str, str], float] = {}
    ends_ns: dict[int, int] = {}

    def show(label: tuple[str, str], at_ns: int, value: float) -> None:
        key = label[0], label[1] + (f", replica {replica}" if facts.replicas > 1 else "")
        if value >= 0 and shown.get(key) != value:
            shown[key] = value
            events.append(counter(*key, pid, at_ns, value))

    for batch in batches:
        events: Events = []
        names = ("replica", "kind", "delivered", *STEP_COUNTERS)
        for row in rows_by_time(batch, origin_ns, "step_ns", *names):
            start_ns, step_ns, replica, kind, delivered, *counts = row
            if delivered >= 0 and step_ns:
                # Idle time comes only before a new request. Lost steps would look the same.
                end_ns = ends_ns.get(replica, start_ns)
                if kind != StepKind.DECODE and start_ns - end_ns > step_ns and not facts.lost_steps:
                    show(RATE, end_ns, 0)
                show(RATE, start_ns, delivered * NS_PER_S / step_ns)
            ends_ns[replica] = start_ns + step_ns
            for label, count in zip(STEP_COUNTERS.values(), counts, strict=True):
                show(label, start_ns, count)
        yield events


def pcie_counters(
    batches: Iterable[Columns], period: Period, pid: int, ranks: set[int], facts: Facts
) -> Iterator[Events]:
    """Beside the rank that uses the GPU, where that is known, and else under `pid`."""
    gpus = enumerate(facts.hardware.get("rank_gpus", []))
    pids = {gpu: rank for rank, gpu in gpus if rank in ranks}
    for whole in batches:
        batch = chosen(whole, period.holds(whole["at_ns"]))
        times_ns, used = (batch["at_ns"] - period.origin_ns).tolist(), batch["gpu"].tolist()
        yield [
            counter("PCIe MB/s", f"{way}, GPU {gpu}", pids.get(gpu, pid), at_ns, rate / KB_PER_MB)
            for name, way in PCIE_COUNTERS.items()
            for at_ns, gpu, rate in zip(times_ns, used, batch[name].tolist(), strict=True)
            if rate >= 0
        ]


def window_counters(
    windows: Columns, time_range_s: TimeRange | None, first_pid: int, summaries: list[RunSummary]
) -> Iterator[Events]:
    """A track for each run, from its own time 0. A value stands at the end of its window."""
    runs, is_empty, longest_ns = {run.facts.run: run for run in summaries}, True, 0
    for pid, number in enumerate(np.unique(windows["run"]).tolist(), first_pid):
        run = chosen(windows, windows["run"] == number)
        times_ns = run["at_ns"] - run["at_ns"].min()
        longest_ns = max(longest_ns, int(times_ns.max()))
        start_ns, end_ns = limits_ns(time_range_s or (None, None), 0, int(times_ns.max()))
        inside = (times_ns >= start_ns) & (times_ns <= end_ns)
        if not inside.any() or number not in runs:
            continue
        facts = runs[number].facts
        label = facts.label or f"run {number + 1}"
        is_empty = False
        yield [track_name(label if facts.runs else "server", pid)]
        has_replicas = len(np.unique(run["replica"])) > 1
        for key, figures in window_figures(run, runs[number]).items():
            name, series = WINDOW_COUNTERS[key]
            series = series or ("(estimate)" if figures.estimated_from else "in the window")
            series += ", replica {}" if has_replicas else ""
            shown = inside & np.isfinite(figures.values)
            columns = (each[shown].tolist() for each in (run["replica"], times_ns, figures.values))
            yield [
                counter(name, series.format(replica), pid, at_ns, value)
                for replica, at_ns, value in zip(*columns, strict=True)
            ]
    if is_empty and len(windows["run"]):
        raise nothing_there(0, longest_ns)
