"""Writing a recording as a Chrome trace file."""

from __future__ import annotations

import codecs
import gzip
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

from specprof import files
from specprof.session.progress import Advance

if TYPE_CHECKING:
    from specprof.recording.reader import Recording
    from specprof.recording.stream import Stream
    from specprof.reports.chrome_trace.period import TimeRange

GZIP_LEVEL = 3


def write_export(
    recording: Recording | Stream,
    output: Path,
    force: bool = False,
    time_range_s: TimeRange | None = None,
    advance: Advance | None = None,
    mode: int = files.USUAL,
) -> int:
    """Write the trace and return its number of events. It prints nothing, on any thread.

    `time_range_s` counts from the recording's first step, and None leaves an end open.
    Whatever `advance` raises ends the export, and leaves the folder as it was.
    """
    from specprof.reports.chrome_trace.export import write_trace

    with files.written(output, force, mode) as file:
        is_zipped = output.suffix == ".gz"
        packing = gzip.GzipFile(output.name, "wb", GZIP_LEVEL, file) if is_zipped else None
        with packing or nullcontext():
            text = cast(TextIO, codecs.getwriter("utf-8")(packing or file))
            return write_trace(recording, text, time_range_s, advance)
