"""Metrics for Prometheus. An absent figure has no series; an estimate or a bound has a label."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.metrics_core import Metric

from specprof.analysis.diagnose.verdict import LIMITS
from specprof.analysis.measure.gpu_work.tracing import tracing_cost
from specprof.analysis.report import Report
from specprof.model.facts import ContinuousFacts, Facts
from specprof.model.figure import Absent, Figure, Known, unless_absent
from specprof.version import __version__

STATES = ("starting", "loading", "idle", "recording", "unreachable", "ended")
MOST_POSITIONS = 16
LONGEST_LABEL = 100
MS_PER_S = 1000
# The help text of each metric, by its name after `specprof_`.
COUNTERS = {
    "analysis_failures": "Refreshes that gave no gauges.",
    "steps": "Forward passes of the target, of every kind.",
    "lost_steps": "Steps that the probe dropped, which no other count includes.",
    "request_steps": "Times that a request decoded or verified in a step.",
    "drafts": "Drafts that were verified, padded ones included.",
    "drafted_tokens": "Tokens in those drafts.",
    "accepted_tokens": "Drafted tokens that were accepted, without the bonus token.",
    "delivered_tokens": "Tokens that those steps gave to requests.",
}
GAUGES = {
    "build_info": "specprof's version.",
    "state": "1 for what specprof is doing.",
    "window_seconds": "How far back the gauges look.",
    "last_step_timestamp_seconds": "When specprof last received a step.",
    "server_info": "The server that is watched.",
    "ranks": "Ranks that work on one step.",
    "node_up": "0 for a node whose records have stopped.",
    "kernels_traced_ratio": "Share of the steps that continuous kernels now aim to trace.",
    "kernels_cost_ratio": "Share of the throughput that continuous kernels took.",
    "kernels_stopped": "1 if continuous kernels were refused, or stopped for good.",
    "tokens_per_step": "Tokens that a request gets from a step, with a draft or without.",
    "accept_length": "1 + accepted tokens / drafts, as engines print it.",
    "coverage_ratio": "Share of request steps that had a real draft.",
    "accepted_by_position_ratio": "Share of drafts that were accepted at least to this depth.",
    "prefill_ratio": "Share of the busy time in prefill and mixed steps.",
    "timed_steps": "Decode steps that the times are means of.",
    "batch_size": "Requests in the mean decode step.",
    "step_seconds": "Time of the mean decode step.",
    "step_part_seconds": (
        "Exclusive parts of the mean decode step. Without transfer, draft and verify contain it."
    ),
    "gpu_idle_seconds": (
        "Time between the kernels of this phase, in the mean decode step. Its part contains it."
    ),
    "tokens_per_second": "Tokens over all requests, per second of decode steps.",
    "request_tokens_per_second": "The same for one request.",
    "waited_for_seconds": "How much longer the others wait in a step than this rank.",
    "cpu_wait_ratio": "Share of the steps' time in which the worst rank waited for a core.",
    "probe_cost_ratio": "Share of the median decode step that specprof's hooks took.",
    "replica_tokens_per_step": "Tokens per step of one data-parallel replica.",
    "replica_step_seconds": "Time of one data-parallel replica's mean decode step.",
    "speedup_ratio": "Tokens per second, over those without speculation.",
    "break_even_tokens_per_step": "Tokens per step at which speculation neither gains nor loses.",
    "gain_ratio": "Factor on tokens per second if this cause alone were cured.",
    "limit": "1 for what limits tokens per second.",
}
TOKEN_TOTALS = {name: f"{name}_tokens" for name in ("drafted", "accepted", "delivered")}

Value = Figure | float | None  # a plain number is a fact of specprof or of the server
Series = tuple[Mapping[str, str], Value]  # with its labels
Readings = dict[str, Value | list[Series]]  # by the name of their metric


@dataclass(frozen=True)
class ExporterStatus:
    """All that is not a figure of the window."""

    state: str
    window_s: float
    facts: Facts | None = None
    totals: Mapping[str, Known] = field(default_factory=dict)
    last_step_unix_s: float | None = None
    failed_analyses: int = 0


def status_metrics(status: ExporterStatus) -> list[Metric]:
    readings: Readings = {
        "build_info": [({"version": __version__}, 1)],
        "state": _by("state", {state: state == status.state for state in STATES}),
        "window_seconds": status.window_s,
        "last_step_timestamp_seconds": status.last_step_unix_s,
        "analysis_failures": status.failed_analyses,
        **{TOKEN_TOTALS.get(name, name): total for name, total in status.totals.items()},
    }
    if status.facts is not None and status.facts.engine:
        readings |= _of_server(status.facts)
    if status.facts is not None and status.facts.continuous:
        readings |= _of_continuous_kernels(status.facts.continuous)
    return _metrics(readings)


def _of_server(facts: Facts) -> Readings:
    names = ("engine", "version", "method", "model", "device")
    # The end of a model's path tells more than its start.
    labels = {name: (getattr(facts, name) or "")[-LONGEST_LABEL:] for name in names}
    is_up = {node.name[:LONGEST_LABEL]: not node.lost for node in facts.nodes}
    return {"server_info": [(labels, 1)], "ranks": facts.ranks, "node_up": _by("node", is_up)}


def _of_continuous_kernels(facts: ContinuousFacts) -> Readings:
    has_stopped = bool(facts.get("problem"))
    return {
        "kernels_traced_ratio": 0 if has_stopped else facts.get("share"),
        "kernels_cost_ratio": tracing_cost(facts),
        "kernels_stopped": has_stopped,
    }


def window_metrics(report: Report) -> list[Metric]:
    acceptance, budget, replicas = report.acceptance, report.budget, report.ranks.by_replica
    shares = (unless_absent(acceptance.by_position) or [])[:MOST_POSITIONS]
    parts_ms = budget.parts_ms if budget.steps else {}
    gains = {c: price.gain for c, price in report.what_if.items() if not isinstance(price, Absent)}
    cost = report.probe_cost
    readings: Readings = {
        "tokens_per_step": acceptance.tokens_per_step,
        "accept_length": acceptance.accept_length,
        "coverage_ratio": acceptance.coverage,
        "accepted_by_position_ratio": _by("position", dict(enumerate(shares, 1))),
        "prefill_ratio": report.prefill_share,
        "timed_steps": report.timed_steps if budget.steps else None,
        "batch_size": budget.batch,
        "step_seconds": budget.step_ms / MS_PER_S,
        "step_part_seconds": _by("part", {part: ms / MS_PER_S for part, ms in parts_ms.items()}),
        "gpu_idle_seconds": _by("phase", {p: ms / MS_PER_S for p, ms in budget.idle_ms.items()}),
        "tokens_per_second": budget.tokens_per_s,
        "request_tokens_per_second": budget.tokens_per_s_per_request,
        "waited_for_seconds": list(_waits(report)),
        "cpu_wait_ratio": report.cpu if isinstance(report.cpu, Absent) else report.cpu.waited_share,
        "probe_cost_ratio": cost if isinstance(cost, Absent) else cost.share,
        "replica_tokens_per_step": _by("replica", {r.replica: r.tokens_per_step for r in replicas}),
        "replica_step_seconds": _by(
            "replica", {r.replica: r.budget.step_ms / MS_PER_S for r in replicas}
        ),
        "speedup_ratio": report.speedup,
        "break_even_tokens_per_step": report.break_even,
        "gain_ratio": _by("cause", gains),
        "limit": _by("limit", {limit: limit == report.verdict.limit for limit in LIMITS}),
    }
    return _metrics(readings)


def _waits(report: Report) -> Iterator[Series]:
    for late in report.ranks.waited_for:
        for rank in late.ranks:
            node = (report.facts.node_of(rank) or "")[:LONGEST_LABEL]
            yield {"rank": str(rank), "node": node}, late.wait_ms / MS_PER_S


def _by(label: str, values: Mapping[Any, Value]) -> list[Series]:
    return [({label: str(key)}, value) for key, value in values.items()]


def _metrics(readings: Readings) -> list[Metric]:
    metrics = (_metric(name, reading) for name, reading in readings.items())
    return [metric for metric in metrics if metric.samples]


def _metric(name: str, reading: Value | list[Series]) -> Metric:
    kind, texts = ("counter", COUNTERS) if name in COUNTERS else ("gauge", GAUGES)
    metric = Metric(f"specprof_{name}", texts[name], kind)
    sample_name = f"{metric.name}_total" if kind == "counter" else metric.name
    for labels, value in reading if isinstance(reading, list) else [({}, reading)]:
        if isinstance(value, Known | Absent):
            labels, value = {**labels, **_marks(value)}, value.value
        if value is not None and math.isfinite(value):
            metric.add_sample(sample_name, {k: v for k, v in labels.items() if v}, float(value))
    return metric


def _marks(figure: Figure) -> dict[str, str]:
    bound = figure.bound.value if figure.bound else ""
    return {"estimated": "true" if figure.is_estimate else "", "bound": bound}
