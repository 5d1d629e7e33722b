"""What a view calls the server, and the part of the source that its figures cover."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain.reasons import counted
from specprof.model.facts import Facts

SOURCE_NAMES = {
    "log": "a log",
    "benchmark": "a benchmark's result",
    "metrics": "saved metrics",
    "url": "the server's endpoints",
}
UNNAMED_SERVERS = {
    "traces": "a profiler's traces",
    "log": "an unnamed engine",
    "benchmark": "an unnamed engine",
}
TIME_UNITS = (("h", 3600), ("min", 60))


def server_name(report: Report) -> str:
    return named_server(report.facts) or UNNAMED_SERVERS.get(report.source.name, "")


def named_server(facts: Facts) -> str:
    parts = [" ".join(filter(None, [facts.engine, facts.version])), facts.model, facts.method]
    if facts.ranks:
        parts.append(counted(facts.ranks, "rank") + (f" on {facts.device}" if facts.device else ""))
    if facts.replicas > 1:
        parts.append(f"in each of {facts.replicas} replicas")
    if len(facts.nodes) > 1:
        parts.append(f"over {len(facts.nodes)} nodes")
    return ", ".join(filter(None, parts))


def extent(report: Report) -> str:
    when = ""
    if excerpt := report.excerpt:
        times_s = (excerpt.from_s, excerpt.to_s, excerpt.whole_s)
        start, end, whole = (f"{s:,.3f}".rstrip("0").removesuffix(".") for s in times_s)
        when = f" between {start} and {end} s of {whole} s"
    if report.source.has_single_steps:
        steps = counted(report.steps, "step")
        return f"the last {steps}" if report.first_step and not when else steps + when
    runs, source = report.runs, SOURCE_NAMES[report.source.name]
    which = "".join(f" of run {run.number}" for run in runs if run.is_shown and len(runs) > 1)
    return f"{counted(report.seen.rows, 'window')}{which}{when}, from {source}"


def widened_span(span_s: float) -> str:
    """For the dashboard's title, where its window had too few steps."""
    unit, unit_s = next((each for each in TIME_UNITS if span_s >= 2 * each[1]), ("s", 1))
    return f"window widened to {span_s / unit_s:,.{int(unit_s > 1)}f} {unit}"


def timed_extent(report: Report) -> str:
    """What the step's time is a mean of."""
    noun = "decode step" if report.source.has_single_steps else "window"
    return counted(report.seen.timed_rows, noun)


def traced_or_profiled(report: Report) -> str:
    """The word for a step whose kernels were seen."""
    return "traced" if report.facts.has_continuous_kernels else "profiled"
