"""Metrics for Prometheus. An absent figure has no series; an estimate or a bound has a label."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.metrics_core import Metric

from specprof.analysis.measure.tracing import tracing_cost
from specprof.analysis.report import Report
from specprof.model.facts import Facts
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


@dataclass(frozen=True)
class ExporterStatus:
    """All that is not a figure of the window."""

    state: str
    window_s: float
    facts: Facts | None = None
    totals: Mapping[str, Known] = field(default_factory=dict)
    last_step_unix_s: float | None = None
    failed_analyses: int = 0


class Sample(NamedTuple):
    value: Figure | float | None  # a plain number is a fact of specprof or of the server
    labels: Mapping[str, str] = {}


def status_metrics(status: ExporterStatus) -> Iterator[Metric]:
    yield from _gauge("build_info", "specprof's version.", Sample(1, {"version": __version__}))
    yield from _one_of("state", "1 for what specprof is doing.", STATES, status.state)
    yield from _gauge("window_seconds", "How far back the gauges look.", Sample(status.window_s))
    yield from _gauge(
        "last_step_timestamp_seconds",
        "When specprof last received a step.",
        Sample(status.last_step_unix_s),
    )
    failures = Sample(status.failed_analyses)
    yield from _family("analysis_failures", "Refreshes that gave no gauges.", "counter", [failures])
    for key, total in status.totals.items():
        yield from _family(*COUNTERS[key], "counter", [Sample(total)])
    if (facts := status.facts) is not None and facts.engine:
        names = ("engine", "version", "method", "model", "device")
        # The end of a model's path tells more than its start.
        labels = {name: (getattr(facts, name) or "")[-LONGEST_LABEL:] for name in names}
        yield from _gauge("server_info", "The server that is watched.", Sample(1, labels))
        yield from _gauge("ranks", "Ranks that work on one step.", Sample(facts.ranks))
        is_up = {node.name[:LONGEST_LABEL]: not node.lost for node in facts.nodes}
        yield from _gauge(
            "node_up",
            "0 for a node whose records have stopped.",
            *(Sample(up, {"node": name}) for name, up in is_up.items()),
        )
    if facts is not None and facts.continuous:
        yield from _continuous(facts)


def _continuous(facts: Facts) -> Iterator[Metric]:
    has_stopped = bool(facts.continuous.get("problem"))
    share = 0 if has_stopped else facts.continuous.get("share")
    yield from _gauge(
        "kernels_traced_ratio",
        "Share of the steps that continuous kernels now aim to trace.",
        Sample(share),
    )
    yield from _gauge(
        "kernels_cost_ratio",
        "Share of the throughput that continuous kernels took.",
        Sample(tracing_cost(facts.continuous)),
    )
    yield from _gauge(
        "kernels_stopped",
        "1 if continuous kernels were refused, or stopped for good.",
        Sample(has_stopped),
    )


def window_metrics(report: Report) -> list[Metric]:
    metrics = [m for name, text, samples in _gauges(report) for m in _gauge(name, text, *samples)]
    limits, text = (*report.what_if, "healthy", "unknown"), "1 for what limits tokens per second."
    return [*metrics, *_one_of("limit", text, limits, report.verdict.limit)]


def _gauges(report: Report) -> list[tuple[str, str, list[Sample]]]:
    """Each one's name, help and series."""
    acceptance, budget, replicas = report.acceptance, report.budget, report.ranks.by_replica
    shares = (unless_absent(acceptance.by_position) or [])[:MOST_POSITIONS]
    parts_ms = budget.parts_ms if budget.steps else {}
    prices = {cause: unless_absent(price) for cause, price in report.what_if.items()}
    return [
        (
            "tokens_per_step",
            "Tokens that a request gets from a step, with a draft or without.",
            [Sample(acceptance.tokens_per_step)],
        ),
        (
            "accept_length",
            "1 + accepted tokens / drafts, as engines print it.",
            [Sample(acceptance.accept_length)],
        ),
        (
            "coverage_ratio",
            "Share of request steps that had a real draft.",
            [Sample(acceptance.coverage)],
        ),
        (
            "accepted_by_position_ratio",
            "Share of drafts that were accepted at least to this depth.",
            [Sample(share, {"position": str(depth)}) for depth, share in enumerate(shares, 1)],
        ),
        (
            "prefill_ratio",
            "Share of the busy time in prefill and mixed steps.",
            [Sample(report.prefill_share)],
        ),
        (
            "timed_steps",
            "Decode steps that the times are means of.",
            [Sample(report.timed_steps)] if budget.steps else [],
        ),
        ("batch_size", "Requests in the mean decode step.", [Sample(budget.batch)]),
        ("step_seconds", "Time of the mean decode step.", [Sample(budget.step_ms / MS_PER_S)]),
        (
            "step_part_seconds",
            "Exclusive parts of the mean decode step. "
            "Without transfer, draft and verify contain it.",
            [Sample(ms / MS_PER_S, {"part": part}) for part, ms in parts_ms.items()],
        ),
        (
            "gpu_idle_seconds",
            "Time between the kernels of this phase, in the mean decode step. "
            "Its part contains it.",
            [Sample(ms / MS_PER_S, {"phase": phase}) for phase, ms in budget.idle_ms.items()],
        ),
        (
            "tokens_per_second",
            "Tokens over all requests, per second of decode steps.",
            [Sample(budget.tokens_per_s)],
        ),
        (
            "request_tokens_per_second",
            "The same for one request.",
            [Sample(budget.tokens_per_s_per_request)],
        ),
        (
            "waited_for_seconds",
            "How much longer the others wait in a step than this rank.",
            list(_waits(report)),
        ),
        (
            "replica_tokens_per_step",
            "Tokens per step of one data-parallel replica.",
            [Sample(each.tokens_per_step, {"replica": str(each.replica)}) for each in replicas],
        ),
        (
            "replica_step_seconds",
            "Time of one data-parallel replica's mean decode step.",
            [Sample(r.budget.step_ms / MS_PER_S, {"replica": str(r.replica)}) for r in replicas],
        ),
        (
            "speedup_ratio",
            "Tokens per second, over those without speculation.",
            [Sample(report.speedup)],
        ),
        (
            "break_even_tokens_per_step",
            "Tokens per step at which speculation neither gains nor loses.",
            [Sample(report.break_even)],
        ),
        (
            "gain_ratio",
            "Factor on tokens per second if this cause alone were cured.",
            [Sample(price.gain, {"cause": cause}) for cause, price in prices.items() if price],
        ),
    ]


def _waits(report: Report) -> Iterator[Sample]:
    for late in report.ranks.waited_for:
        for rank in late.ranks:
            node = (report.facts.node_of(rank) or "")[:LONGEST_LABEL]
            yield Sample(late.wait_ms / MS_PER_S, {"rank": str(rank), "node": node})


def _one_of(name: str, text: str, choices: Iterable[str], chosen: str) -> Iterator[Metric]:
    return _gauge(name, text, *(Sample(choice == chosen, {name: choice}) for choice in choices))


def _gauge(name: str, text: str, *samples: Sample) -> Iterator[Metric]:
    return _family(name, text, "gauge", samples)


def _family(name: str, text: str, kind: str, samples: Iterable[Sample]) -> Iterator[Metric]:
    metric = Metric(f"specprof_{name}", text, kind)
    series = f"{metric.name}_total" if kind == "counter" else metric.name
    for value, labels in samples:
        if isinstance(value, Known | Absent):
            labels = {**labels, **_marks(value)}
            value = value.value
        if value is not None and math.isfinite(value):
            metric.add_sample(
                series, {k: label for k, label in labels.items() if label}, float(value)
            )
    if metric.samples:
        yield metric


def _marks(figure: Figure) -> dict[str, str]:
    bound = figure.bound.value if figure.bound else ""
    return {"estimated": "true" if figure.is_estimate else "", "bound": bound}
