from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from specprof import files
from specprof.commands.options import FILE, force_option, source_arguments, time_range_options
from specprof.errors import SpecprofError
from specprof.model.time_range import TimeRange

MOST_EVENTS_TO_VIEW = 3_000_000


@click.command()
@source_arguments
@click.option("-o", "--output", type=FILE, metavar="FILE", help=".json or .json.gz")
@force_option
@time_range_options
@click.option("--open", "serves", is_flag=True, help="Show it in Perfetto, served on loopback.")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="For --open. Default: a free one."
)
def export(
    sources: tuple[Path, ...],
    output: Path | None,
    force: bool,
    time_range_s: TimeRange | None,
    serves: bool,
    port: int | None,
) -> None:
    """Write a recording, traces or a log as one Chrome trace, for Perfetto or chrome://tracing."""
    if output is None and not serves:
        raise SpecprofError("give -o FILE to save the trace, --open to view it, or both.")
    if port is not None and not serves:
        raise SpecprofError("--port is the viewer's. Add --open.")
    from specprof.session.export import export_sources

    if serves:  # its HTTP server takes a tenth of a small export's time to import
        from specprof.session.viewer import Viewer, serve

    with ExitStack() as stack:
        path = output or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-")), "trace.json.gz"
        )
        viewer = stack.enter_context(Viewer(path, port or 0)) if serves else None
        mode = files.PRIVATE if serves else files.USUAL
        events = export_sources(sources, path, force, time_range_s, mode)
        if output is not None:
            advice = "" if serves else " Open it at https://ui.perfetto.dev, or add --open."
            click.echo(f"wrote {events:,} events to {output}.{advice}", err=True)
        if events > MOST_EVENTS_TO_VIEW:
            click.echo("a browser may not hold that much: --from and --to pick a part.", err=True)
        if viewer is not None:
            serve(viewer)
