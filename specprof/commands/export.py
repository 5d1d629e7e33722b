from __future__ import annotations

import gzip
from pathlib import Path

import click

from specprof import files
from specprof.commands.options import FILE, open_recording, warn_of_damage
from specprof.errors import SpecprofError


@click.command()
@click.argument("source", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE", help=".json or .json.gz")
@click.option("--force", is_flag=True, help="Overwrite the output file.")
def export(source: Path, output: Path, force: bool) -> None:
    """Write a recording as a Chrome trace, for Perfetto or chrome://tracing."""
    from specprof.reports.chrome_trace import write_trace

    recording = open_recording(source)
    was_damaged = recording.damaged
    if output.exists() and output.samefile(source):
        raise SpecprofError(f"{output} is the recording itself. Give -o another name.")
    files.create(output, force)
    try:
        with gzip.open(output, "wt", 6) if output.suffix == ".gz" else output.open("w") as file:
            events = write_trace(recording, file)
    except BaseException as error:
        output.unlink()
        if isinstance(error, OSError):
            raise SpecprofError(f"cannot write {output}: {error.strerror}.") from None
        raise
    if recording.damaged and not was_damaged:
        warn_of_damage(recording)
    click.echo(f"wrote {events:,} events to {output}. Open it at https://ui.perfetto.dev", err=True)
