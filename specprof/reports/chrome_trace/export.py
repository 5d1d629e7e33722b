"""A recording as a Chrome trace: one track a rank, with phases and collectives inside steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, TextIO

from specprof.analysis.report import Report, analyse
from specprof.errors import SpecprofError
from specprof.explain import caveats
from specprof.explain.reasons import explained
from specprof.model.reasons import Reason
from specprof.model.tables import Columns, chosen, joined
from specprof.model.time_range import TimeRange
from specprof.recording.stream import EVERY_STEP, Stream
from specprof.reports.chrome_trace import counters, spans
from specprof.reports.chrome_trace.events import Events
from specprof.reports.chrome_trace.period import Period, find_period

if TYPE_CHECKING:
    import pandas as pd

    from specprof.recording.reader import Recording

Advance = Callable[[float, float | None], None]
NOT_IN_A_TRACE = (
    "speedup",
    "break_even",
    "by_load",
    "what_if",
    "host_functions",
    "transfer_estimate",
)
# Where each long table's part of the work starts and ends, roughly.
PROGRESS = {
    "rank_steps": (0.0, 0.2),
    "spans": (0.2, 0.8),
    "collectives": (0.8, 0.9),
    "kernels": (0.9, 0.95),
    "step_times": (0.95, 1.0),
}


def write_trace(
    recording: Recording,
    file: TextIO,
    time_range_s: TimeRange | None = None,
    advance: Advance | None = None,
    every_step: Stream | None = None,
) -> int:
    """Returns the number of events. What is estimated or absent is as in the recording's report.

    The steps are those that the recording holds, or else all that `every_step` has.
    """
    advance = advance or (lambda done, total: None)
    report = analyse(recording)
    if every_step is not None:
        events = _events(every_step, report, EVERY_STEP, EVERY_STEP, time_range_s, advance)
        return _write(report, events, file)
    steps, windows = _extent(recording.steps["step"]), _extent(recording.windows["window"])
    with closing(Stream(recording.place)) as stream:
        count = _write(report, _events(stream, report, steps, windows, time_range_s, advance), file)
        recording.damaged |= stream.damaged
    return count


def _extent(numbers: pd.Series) -> range:
    return range(int(numbers.min()), int(numbers.max()) + 1) if len(numbers) else range(0)


def _write(report: Report, batches: Iterator[Events], file: TextIO) -> int:
    facts = report.facts
    about: dict[str, Any] = {"engine": facts.engine, "version": facts.version}
    about |= {"method": facts.method, "model": facts.model, **_marks(report)}
    if facts.nodes:
        names = ("name", "ranks", "clock_offset_ns", "clock_error_ns", "clock_from", "lost")
        about["nodes"] = [{name: getattr(node, name) for name in names} for node in facts.nodes]
    other_data = json.dumps({**about, "notices": facts.notices})
    file.write(f'{{"displayTimeUnit": "ms", "otherData": {other_data}, "traceEvents": [')
    count = 0
    for events in batches:
        if events:
            file.write((",\n" if count else "\n") + ",\n".join(events))
            count += len(events)
    file.write("\n]}\n")
    return count


def _marks(report: Report) -> dict[str, dict[str, str]]:
    """As in its JSON, but for what takes a baseline or is a forecast, which no trace holds."""
    parts = {f"budget_ms.{name}": ms.estimated_from for name, ms in report.budget.parts_ms.items()}
    marks: dict[str, Mapping[str, Reason | None]] = {
        "not_measured": caveats.gaps(report),
        "estimated": caveats.estimates(report) | parts,
    }
    return {
        mark: {
            key: explained(why)
            for key, why in reasons.items()
            if why and not key.startswith(NOT_IN_A_TRACE)
        }
        for mark, reasons in marks.items()
    }


def _events(
    stream: Stream,
    report: Report,
    steps: range,
    windows: range,
    time_range_s: TimeRange | None,
    advance: Advance,
) -> Iterator[Events]:
    facts, tracks = stream.facts, spans.Tracks(stream.facts)
    # A burst's clock is not the windows', so a time range cannot select from it.
    if period := find_period(stream, steps, None if facts.has_windows else time_range_s):
        yield from _step_events(stream, period, tracks, advance)
    if not facts.has_windows:
        return
    rows = joined("windows", list(stream.batches("windows", windows)))
    timed = chosen(rows, (rows["at_ns"] >= 0) & (rows["is_total"] != 1))
    if period is None and not len(timed["at_ns"]):
        raise SpecprofError(
            "this source has totals, but no steps and no times, so there is no timeline to "
            "export. `specprof report` shows the totals; `specprof attach` records steps."
        )
    first_pid = max(tracks.ranks, default=-1) + 1
    yield from counters.window_counters(timed, time_range_s, first_pid, report.runs)


def _step_events(
    stream: Stream, period: Period, tracks: spans.Tracks, advance: Advance
) -> Iterator[Events]:
    facts, steps, origin_ns = stream.facts, period.steps, period.origin_ns
    step_count = max(min(steps.stop, stream.newest_step() + 1) - steps.start, 1)

    def followed(table: str, batches: Iterator[Columns]) -> Iterator[Columns]:
        start, end = PROGRESS[table]
        share = 0.0
        for batch in batches:
            yield batch
            share = min(max(share, (int(batch["step"].max()) + 1 - steps.start) / step_count), 1)
            advance(start + (end - start) * share, 1)

    def with_steps(table: str) -> Iterator[Columns]:
        return followed(table, stream.with_steps(table, steps))

    def traced(table: str) -> Iterator[Columns]:
        for batch in stream.batches(table, steps):
            yield chosen(batch, (batch["step"] >= 0) | period.holds(batch["start_ns"]))

    yield from spans.rank_steps(with_steps("rank_steps"), origin_ns, tracks)
    yield from spans.phases(with_steps("spans"), origin_ns, tracks)
    hooked = followed("collectives", stream.batches("collectives", steps))
    yield from spans.collectives(hooked, origin_ns, tracks)
    if not any(stream.batches("collective_sums", steps)):  # or these would be there twice
        is_bound = any(
            (sums["ranks_missing"] > 0).any() or (sums["is_fused"] > 0).any()
            for sums in stream.batches("traced_sums", steps)
        )
        yield from spans.traced_calls(traced("traced_calls"), origin_ns, tracks, is_bound)
    kernels = followed("kernels", (batch for batch in traced("kernels") if len(batch["step"])))
    yield from spans.kernels(kernels, origin_ns, tracks, facts)

    times = stream.with_steps("step_times", steps)
    yield from spans.server_steps(times, origin_ns, tracks, facts.replicas > 1)
    first_pid = min(tracks.ranks, default=0)
    yield from counters.step_counters(with_steps("step_times"), origin_ns, first_pid, facts)
    samples = stream.batches("gpu_samples")
    yield from counters.pcie_counters(samples, period, first_pid, tracks.ranks, facts)
    advance(1, 1)
