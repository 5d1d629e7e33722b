from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from specprof import files
from specprof.commands.options import FILE, Number, force_option, source_arguments
from specprof.errors import SpecprofError

SECONDS = Number(min=-1e9, max=1e9)
MOST_EVENTS_TO_VIEW = 3_000_000


@click.command()
@source_arguments
@click.option("-o", "--output", type=FILE, metavar="FILE", help=".json or .json.gz")
@force_option
@click.option(
    "--from",
    "from_s",
    type=SECONDS,
    metavar="SECONDS",
    help="Start this long after the first step. Negative: before the end.",
)
@click.option("--to", "to_s", type=SECONDS, metavar="SECONDS", help="End there, likewise.")
@click.option("--open", "serves", is_flag=True, help="Show it in Perfetto, served on loopback.")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="For --open. Default: a free one."
)
def export(
    sources: tuple[Path, ...],
    output: Path | None,
    force: bool,
    from_s: float | None,
    to_s: float | None,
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

    time_range_s = None if from_s is None and to_s is None else (from_s, to_s)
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
