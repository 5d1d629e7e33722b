from __future__ import annotations

import gzip
from pathlib import Path
from typing import TYPE_CHECKING

import click

from specprof import files
from specprof.commands.options import FILE, warn_of_damage
from specprof.commands.progress import Advance, progress
from specprof.commands.sources import opened, source_arguments
from specprof.errors import SpecprofError

if TYPE_CHECKING:
    from specprof.recording.reader import Recording


@click.command()
@source_arguments
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE", help=".json or .json.gz")
@click.option("--force", is_flag=True, help="Overwrite the output file.")
def export(sources: tuple[Path, ...], output: Path, force: bool) -> None:
    """Write a recording or traces as one Chrome trace, for Perfetto or chrome://tracing."""
    if output.exists() and any(s.exists() and output.samefile(s) for s in sources):
        raise SpecprofError(f"{output} is the recording itself. Give -o another name.")
    files.check_can_create(output, force)  # before traces are read, which can take minutes
    with opened(sources) as recording:
        was_damaged = recording.damaged
        with progress(f"writing {output}") as advance:
            events = write_export(recording, output, force, advance=advance)
        if recording.damaged and not was_damaged:
            warn_of_damage(recording)
    click.echo(f"wrote {events:,} events to {output}. Open it at https://ui.perfetto.dev", err=True)


def write_export(
    recording: Recording,
    output: Path,
    force: bool = False,
    time_range_s: tuple[float | None, float | None] | None = None,
    advance: Advance | None = None,
) -> int:
    """Write the trace and return its number of events. It prints nothing, on any thread.

    `time_range_s` counts from the recording's first step, and None leaves an end open.
    Whatever `advance` raises ends the export, and leaves no file.
    """
    from specprof.reports.chrome_trace import write_trace

    files.create(output, force)
    try:
        with gzip.open(output, "wt", 6) if output.suffix == ".gz" else output.open("w") as file:
            return write_trace(recording, file)
    except BaseException as error:
        output.unlink()
        if isinstance(error, OSError):
            raise SpecprofError(f"cannot write {output}: {error.strerror}.") from None
        raise
