"""Metrics for Prometheus. An absent figure has no series; an estimate or a bound has a label."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.metrics_core import Metric

from specprof.analysis.measure.totals import Total
from specprof.analysis.report import Report
from specprof.model.facts import Facts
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
class Status:
    """All that is not a figure of the window."""

    state: str
    window_s: float
    facts: Facts | None = None
    totals: Mapping[str, Total] = field(default_factory=dict)
    last_step_unix_s: float | None = None
    failed_analyses: int = 0


class Sample(NamedTuple):
    value: float | None
    labels: Mapping[str, str] = {}
    is_estimate: bool = False
    bound: str = ""


def status_metrics(status: Status) -> Iterator[Metric]:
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
        sample = Sample(total.count, is_estimate=total.is_estimate)
        yield from _family(*COUNTERS[key], "counter", [sample])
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
        Sample(facts.continuous.get("cost"), is_estimate=True),
    )
    yield from _gauge(
        "kernels_stopped",
        "1 if continuous kernels were refused, or stopped for good.",
        Sample(has_stopped),
    )


def window_metrics(report: Report) -> list[Metric]:
    return [*_acceptance(report), *_budget(report), *_ranks(report), *_verdict(report)]


def _acceptance(report: Report) -> Iterator[Metric]:
    acceptance, estimated = report.acceptance, report.estimated
    yield from _gauge(
        "tokens_per_step",
        "Tokens that a request gets from a step, with a draft or without.",
        Sample(acceptance.tokens_per_step, is_estimate="tokens_per_step" in estimated),
    )
    bound = "lower" * acceptance.accept_length_is_lower_bound
    yield from _gauge(
        "accept_length",
        "1 + accepted tokens / drafts, as engines print it.",
        Sample(acceptance.accept_length, {}, "accept_length" in estimated, bound),
    )
    yield from _gauge(
        "coverage_ratio",
        "Share of request steps that had a real draft.",
        Sample(acceptance.coverage, is_estimate="coverage" in estimated),
    )
    shares = enumerate((acceptance.by_position or [])[:MOST_POSITIONS], 1)
    is_estimate = "accepted_by_position" in estimated
    yield from _gauge(
        "accepted_by_position_ratio",
        "Share of drafts that were accepted at least to this depth.",
        *(Sample(share, {"position": str(depth)}, is_estimate) for depth, share in shares),
    )


def _budget(report: Report) -> Iterator[Metric]:
    budget, estimated = report.budget, report.estimated
    yield from _gauge(
        "prefill_ratio",
        "Share of the busy time in prefill and mixed steps.",
        Sample(report.prefill_share, is_estimate=report.prefill_share_is_estimate),
    )
    if budget is None:
        return
    yield from _gauge(
        "timed_steps",
        "Decode steps that the times are means of.",
        Sample(None if report.windows else budget.steps),
    )
    yield from _gauge(
        "batch_size",
        "Requests in the mean decode step.",
        Sample(budget.batch, is_estimate=report.windows is not None),
    )
    yield from _gauge(
        "step_seconds",
        "Time of the mean decode step.",
        Sample(budget.step_ms / MS_PER_S, is_estimate="step_ms" in estimated),
    )
    bounds = {
        "transfer": "lower"
        if budget.transfer_is_lower_bound
        else "upper" * budget.transfer_is_upper_bound,
        "rank_wait": "lower" * budget.rank_wait_is_lower_bound
        or "upper" * budget.rank_wait_is_upper_bound,
    }
    yield from _gauge(
        "step_part_seconds",
        "Exclusive parts of the mean decode step. Without transfer, draft and verify contain it.",
        *(
            Sample(ms / MS_PER_S, {"part": p}, p in budget.estimated_parts, bounds.get(p, ""))
            for p, ms in budget.parts_ms.items()
            if ms is not None
        ),
    )
    idle_is_estimate = budget.idle_estimated_from is not None
    yield from _gauge(
        "gpu_idle_seconds",
        "Time between the kernels of this phase, in the mean decode step. Its part contains it.",
        *(
            Sample(ms / MS_PER_S, {"phase": p}, idle_is_estimate)
            for p, ms in (budget.idle_ms or {}).items()
        ),
    )
    rate_is_estimate = "tokens_per_s" in estimated
    yield from _gauge(
        "tokens_per_second",
        "Tokens over all requests, per second of decode steps.",
        Sample(budget.tokens_per_s, is_estimate=rate_is_estimate),
    )
    yield from _gauge(
        "request_tokens_per_second",
        "The same for one request.",
        Sample(budget.tokens_per_s_per_request, is_estimate=rate_is_estimate),
    )


def _ranks(report: Report) -> Iterator[Metric]:
    waits = []
    is_estimate = report.budget is not None and report.budget.estimated_from is not None
    for late in report.ranks.waited_for:
        for rank in late.ranks:
            node = (report.facts.node_of(rank) or "")[:LONGEST_LABEL]
            labels, bound = {"rank": str(rank), "node": node}, "upper" * late.is_upper_bound
            waits.append(Sample(late.wait_ms / MS_PER_S, labels, is_estimate, bound))
    yield from _gauge(
        "waited_for_seconds", "How much longer the others wait in a step than this rank.", *waits
    )
    replicas = [({"replica": str(each.replica)}, each) for each in report.ranks.by_replica]
    yield from _gauge(
        "replica_tokens_per_step",
        "Tokens per step of one data-parallel replica.",
        *(Sample(each.tokens_per_step, labels) for labels, each in replicas),
    )
    yield from _gauge(
        "replica_step_seconds",
        "Time of one data-parallel replica's mean decode step.",
        *(Sample(r.budget.step_ms / MS_PER_S, labels) for labels, r in replicas if r.budget),
    )


def _verdict(report: Report) -> Iterator[Metric]:
    if (baseline := report.baseline) is not None:
        yield from _gauge(
            "speedup_ratio",
            "Tokens per second, over those without speculation.",
            Sample(baseline.speedup, is_estimate=baseline.is_estimate),
        )
        yield from _gauge(
            "break_even_tokens_per_step",
            "Tokens per step at which speculation neither gains nor loses.",
            Sample(baseline.break_even, is_estimate=baseline.is_estimate),
        )
    gains = []
    for cause, price in report.what_if.items():
        if price is not None:
            bound = "upper" * price.is_upper_bound or "lower" * price.is_lower_bound
            gains.append(Sample(price.gain, {"cause": cause}, True, bound))
    yield from _gauge(
        "gain_ratio", "Factor on tokens per second if this cause alone were cured.", *gains
    )
    limits = (*report.what_if, "healthy", "unknown")
    yield from _one_of(
        "limit", "1 for what limits tokens per second.", limits, report.verdict.limit
    )


def _one_of(name: str, text: str, choices: Iterable[str], chosen: str) -> Iterator[Metric]:
    return _gauge(name, text, *(Sample(choice == chosen, {name: choice}) for choice in choices))


def _gauge(name: str, text: str, *samples: Sample) -> Iterator[Metric]:
    return _family(name, text, "gauge", samples)


def _family(name: str, text: str, kind: str, samples: Iterable[Sample]) -> Iterator[Metric]:
    metric = Metric(f"specprof_{name}", text, kind)
    for value, labels, is_estimate, bound in samples:
        if value is not None and math.isfinite(value):
            every = {**labels, "estimated": "true" * is_estimate, "bound": bound}
            given = {key: label for key, label in every.items() if label}
            metric.add_sample(metric.name + "_total" * (kind == "counter"), given, float(value))
    if metric.samples:
        yield metric
