"""Metrics for Prometheus. An absent figure has no series; an estimate or a bound has a label."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.metrics_core import Metric

from specprof.analysis.measure.tracing import tracing_cost
from specprof.analysis.report import Report
from specprof.model.facts import ContinuousFacts, Facts
from specprof.model.figure import Absent, Figure, Known, unless_absent
from specprof.version import __version__

STATES = ("starting", "loading", "idle", "recording", "unreachable", "ended")
MOST_POSITIONS = 16
LONGEST_LABEL = 100
MS_PER_S = 1000
COUNTERS = {
    "steps": ("steps", "Forward passes of the target, of every kind."),
    "lost_steps": ("lost_steps", "Steps that the probe dropped, which no other count includes."),
    "request_steps": ("request_steps", "Times that a request decoded or verified in a step."),
    "drafts": ("drafts", "Drafts that were verified, padded ones included."),
    "drafted": ("drafted_tokens", "Tokens in those drafts."),
    "accepted": ("accepted_tokens", "Drafted tokens that were accepted, without the bonus token."),
    "delivered": ("delivered_tokens", "Tokens that those steps gave to requests."),
}

Value = Figure | float | None  # a plain number is a fact of specprof or of the server
Series = tuple[Mapping[str, str], Value]  # with its labels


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
    failures: list[Series] = [({}, status.failed_analyses)]
    metrics = [
        _gauge("build_info", "specprof's version.", 1, version=__version__),
        _one_of("state", "1 for what specprof is doing.", STATES, status.state),
        _gauge("window_seconds", "How far back the gauges look.", status.window_s),
        _gauge(
            "last_step_timestamp_seconds",
            "When specprof last received a step.",
            status.last_step_unix_s,
        ),
        _metric("analysis_failures", "Refreshes that gave no gauges.", failures, "counter"),
        *(
            _metric(*COUNTERS[key], [({}, total)], "counter")
            for key, total in status.totals.items()
        ),
    ]
    if status.facts is not None and status.facts.engine:
        metrics += _of_server(status.facts)
    if status.facts is not None and status.facts.continuous:
        metrics += _of_continuous_kernels(status.facts.continuous)
    return [metric for metric in metrics if metric.samples]


def _of_server(facts: Facts) -> list[Metric]:
    names = ("engine", "version", "method", "model", "device")
    # The end of a model's path tells more than its start.
    labels = {name: (getattr(facts, name) or "")[-LONGEST_LABEL:] for name in names}
    is_up = {node.name[:LONGEST_LABEL]: not node.lost for node in facts.nodes}
    return [
        _gauge("server_info", "The server that is watched.", 1, **labels),
        _gauge("ranks", "Ranks that work on one step.", facts.ranks),
        _gauge_by("node_up", "0 for a node whose records have stopped.", "node", is_up),
    ]


def _of_continuous_kernels(facts: ContinuousFacts) -> list[Metric]:
    has_stopped = bool(facts.get("problem"))
    share, cost = 0 if has_stopped else facts.get("share"), tracing_cost(facts)
    return [
        _gauge(
            "kernels_traced_ratio",
            "Share of the steps that continuous kernels now aim to trace.",
            share,
        ),
        _gauge("kernels_cost_ratio", "Share of the throughput that continuous kernels took.", cost),
        _gauge(
            "kernels_stopped",
            "1 if continuous kernels were refused, or stopped for good.",
            has_stopped,
        ),
    ]


def window_metrics(report: Report) -> list[Metric]:
    acceptance, budget, replicas = report.acceptance, report.budget, report.ranks.by_replica
    shares = (unless_absent(acceptance.by_position) or [])[:MOST_POSITIONS]
    parts_ms = budget.parts_ms if budget.steps else {}
    timed_steps = report.timed_steps if budget.steps else None
    gains = {c: price.gain for c, price in report.what_if.items() if not isinstance(price, Absent)}
    limits = (*report.what_if, "healthy", "unknown")
    metrics = [
        _gauge(
            "tokens_per_step",
            "Tokens that a request gets from a step, with a draft or without.",
            acceptance.tokens_per_step,
        ),
        _gauge(
            "accept_length",
            "1 + accepted tokens / drafts, as engines print it.",
            acceptance.accept_length,
        ),
        _gauge(
            "coverage_ratio", "Share of request steps that had a real draft.", acceptance.coverage
        ),
        _gauge_by(
            "accepted_by_position_ratio",
            "Share of drafts that were accepted at least to this depth.",
            "position",
            dict(enumerate(shares, 1)),
        ),
        _gauge(
            "prefill_ratio",
            "Share of the busy time in prefill and mixed steps.",
            report.prefill_share,
        ),
        _gauge("timed_steps", "Decode steps that the times are means of.", timed_steps),
        _gauge("batch_size", "Requests in the mean decode step.", budget.batch),
        _gauge("step_seconds", "Time of the mean decode step.", budget.step_ms / MS_PER_S),
        _gauge_by(
            "step_part_seconds",
            "Exclusive parts of the mean decode step. "
            "Without transfer, draft and verify contain it.",
            "part",
            {part: ms / MS_PER_S for part, ms in parts_ms.items()},
        ),
        _gauge_by(
            "gpu_idle_seconds",
            "Time between the kernels of this phase, in the mean decode step. "
            "Its part contains it.",
            "phase",
            {phase: ms / MS_PER_S for phase, ms in budget.idle_ms.items()},
        ),
        _gauge(
            "tokens_per_second",
            "Tokens over all requests, per second of decode steps.",
            budget.tokens_per_s,
        ),
        _gauge(
            "request_tokens_per_second",
            "The same for one request.",
            budget.tokens_per_s_per_request,
        ),
        _metric(
            "waited_for_seconds",
            "How much longer the others wait in a step than this rank.",
            _waits(report),
        ),
        _gauge_by(
            "replica_tokens_per_step",
            "Tokens per step of one data-parallel replica.",
            "replica",
            {each.replica: each.tokens_per_step for each in replicas},
        ),
        _gauge_by(
            "replica_step_seconds",
            "Time of one data-parallel replica's mean decode step.",
            "replica",
            {each.replica: each.budget.step_ms / MS_PER_S for each in replicas},
        ),
        _gauge(
            "speedup_ratio", "Tokens per second, over those without speculation.", report.speedup
        ),
        _gauge(
            "break_even_tokens_per_step",
            "Tokens per step at which speculation neither gains nor loses.",
            report.break_even,
        ),
        _gauge_by(
            "gain_ratio",
            "Factor on tokens per second if this cause alone were cured.",
            "cause",
            gains,
        ),
        _one_of("limit", "1 for what limits tokens per second.", limits, report.verdict.limit),
    ]
    return [metric for metric in metrics if metric.samples]


def _waits(report: Report) -> Iterator[Series]:
    for late in report.ranks.waited_for:
        for rank in late.ranks:
            node = (report.facts.node_of(rank) or "")[:LONGEST_LABEL]
            yield {"rank": str(rank), "node": node}, late.wait_ms / MS_PER_S


def _one_of(name: str, text: str, choices: Iterable[str], chosen: str) -> Metric:
    return _gauge_by(name, text, name, {choice: choice == chosen for choice in choices})


def _gauge(name: str, text: str, value: Value, **labels: str) -> Metric:
    return _metric(name, text, [(labels, value)])


def _gauge_by(name: str, text: str, label: str, values: Mapping[Any, Value]) -> Metric:
    return _metric(name, text, [({label: str(key)}, value) for key, value in values.items()])


def _metric(name: str, text: str, series: Iterable[Series], kind: str = "gauge") -> Metric:
    metric = Metric(f"specprof_{name}", text, kind)
    sample_name = f"{metric.name}_total" if kind == "counter" else metric.name
    for labels, value in series:
        if isinstance(value, Known | Absent):
            labels, value = {**labels, **_marks(value)}, value.value
        if value is not None and math.isfinite(value):
            metric.add_sample(sample_name, {k: v for k, v in labels.items() if v}, float(value))
    return metric


def _marks(figure: Figure) -> dict[str, str]:
    bound = figure.bound.value if figure.bound else ""
    return {"estimated": "true" if figure.is_estimate else "", "bound": bound}
