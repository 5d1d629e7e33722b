"""Writing a recording as a Chrome trace file."""

from __future__ import annotations

import codecs
import gzip
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TextIO, cast

from specprof import files
from specprof.collectors.traces.nsight.database import is_export
from specprof.model.time_range import TimeRange
from specprof.recording.reader import Recording
from specprof.recording.stream import Stream
from specprof.reports.chrome_trace.export import write_trace
from specprof.session.console import Advance, progress, say
from specprof.session.inputs import STANDARD_INPUT
from specprof.session.recordings import read_recording
from specprof.session.sources import opened, warn_if_unfinished

GZIP_LEVEL = 3
MOST_ANALYSED_STEPS = 20_000  # the latest, so that memory does not grow with a recording's length


def write_export(
    recording: Recording,
    output: Path,
    force: bool = False,
    time_range_s: TimeRange | None = None,
    advance: Advance | None = None,
    mode: int = files.USUAL,
    every_step: Stream | None = None,
) -> int:
    """Write the trace and return its number of events. It prints nothing, on any thread.

    `time_range_s` counts from the recording's first step, and None leaves an end open.
    `every_step` is for a `recording` that holds only the latest ones.
    Whatever `advance` raises ends the export, and leaves the folder as it was.
    """
    with files.written(output, force, mode) as file:
        is_zipped = output.suffix == ".gz"
        packing = gzip.GzipFile(output.name, "wb", GZIP_LEVEL, file) if is_zipped else None
        with packing or nullcontext():
            text = cast(TextIO, codecs.getwriter("utf-8")(packing or file))
            return write_trace(recording, text, time_range_s, advance, every_step)


def export_sources(
    sources: tuple[Path, ...], output: Path, force: bool, time_range_s: TimeRange | None, mode: int
) -> int:
    """As `write_export`, with progress and notes on standard error."""
    with ExitStack() as stack:
        path, was_damaged = sources[0], False
        if len(sources) == 1 and _is_recording(path):
            stream = stack.enter_context(closing(Stream(path)))
            warn_if_unfinished(str(path), stream.facts)
            is_short = stream.facts.has_windows or stream.newest_step() < MOST_ANALYSED_STEPS
            recording = read_recording(path, None if is_short else MOST_ANALYSED_STEPS)
        else:
            recording = stack.enter_context(opened(sources))
            stream, was_damaged = (
                stack.enter_context(closing(Stream(recording.place))),
                recording.damaged,
            )
        with progress("writing the trace") as advance:
            events = write_export(recording, output, force, time_range_s, advance, mode, stream)
        if stream.damaged and not was_damaged:
            say(
                f"specprof: {path} is damaged. The trace has what can still be read; the file "
                "was left unchanged."
            )
        if first_step := stream.first_step_with_every_call():
            say(
                f"single collectives are shown from step {first_step:,} on. Of older ones the "
                "recording keeps only sums."
            )
    return events


def _is_recording(source: Path) -> bool:
    """Such a source is streamed as it is, where `opened` would load its summaries."""
    is_sqlite = source != STANDARD_INPUT and files.head(source) == files.SQLITE_MAGIC
    return is_sqlite and not is_export(source)
