from __future__ import annotations

import os
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from specprof import files
from specprof.commands.options import FILE, Number
from specprof.commands.sources import source_arguments
from specprof.errors import SpecprofError
from specprof.session.export.trace_file import write_export
from specprof.session.progress import progress
from specprof.session.sources import STANDARD_INPUT, opened, warn_if_unfinished

if TYPE_CHECKING:
    from specprof.reports.chrome_trace.period import TimeRange
    from specprof.session.export.viewer import Viewer

SECONDS = Number(min=-1e9, max=1e9)
MOST_EVENTS_TO_VIEW = 3_000_000


@click.command()
@source_arguments
@click.option("-o", "--output", type=FILE, metavar="FILE", help=".json or .json.gz")
@click.option("--force", is_flag=True, help="Overwrite the output file.")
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
    from_s: float | None = None,
    to_s: float | None = None,
    serves: bool = False,
    port: int | None = None,
) -> None:
    """Write a recording, traces or a log as one Chrome trace, for Perfetto or chrome://tracing."""
    if output is None and not serves:
        raise SpecprofError("give -o FILE to save the trace, --open to view it, or both.")
    if port is not None and not serves:
        raise SpecprofError("--port is the viewer's. Add --open.")
    time_range_s = None if from_s is None and to_s is None else (from_s, to_s)
    with ExitStack() as stack:
        path = output or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-")), "trace.json.gz"
        )
        viewer = stack.enter_context(_viewer(path, port)) if serves else None
        mode = files.PRIVATE if serves else files.USUAL
        events = _export(sources, path, force, time_range_s, mode)
        if output is not None:
            advice = "" if serves else " Open it at https://ui.perfetto.dev, or add --open."
            click.echo(f"wrote {events:,} events to {output}.{advice}", err=True)
        if events > MOST_EVENTS_TO_VIEW:
            click.echo("a browser may not hold that much: --from and --to pick a part.", err=True)
        if viewer is not None:
            _serve(viewer)


def _export(
    sources: tuple[Path, ...], output: Path, force: bool, time_range_s: TimeRange | None, mode: int
) -> int:
    from specprof.recording.stream import Stream

    with ExitStack() as stack:
        path, was_damaged = sources[0], False
        is_streamed = len(sources) == 1 and _is_recording(path)
        if not is_streamed:
            recording = stack.enter_context(opened(sources))
            path, was_damaged = recording.path, recording.damaged
        stream = stack.enter_context(closing(Stream(path)))
        if is_streamed:
            warn_if_unfinished(str(path), stream.facts)
        with progress("writing the trace") as advance:
            events = write_export(stream, output, force, time_range_s, advance, mode)
        if stream.damaged and not was_damaged:
            click.echo(
                f"specprof: {path} is damaged. The trace has what can still be read; the file "
                "was left unchanged.",
                err=True,
            )
        if first_step := stream.first_step_with_every_call():
            click.echo(
                f"single collectives are shown from step {first_step:,} on. Of older ones the "
                "recording keeps only sums.",
                err=True,
            )
    return events


def _is_recording(source: Path) -> bool:
    """Such a source is streamed as it is, where `opened` would load its summaries."""
    return source != STANDARD_INPUT and files.head(source) == files.SQLITE_MAGIC


def _viewer(trace: Path, port: int | None) -> Viewer:
    from specprof.session.export.viewer import Viewer

    return Viewer(trace, port or 0)


def _serve(viewer: Viewer) -> None:
    from specprof.session.export.viewer import open_browser, tunnel_command

    with suppress(KeyboardInterrupt):
        if command := tunnel_command(viewer.server_port, os.environ):
            click.echo(f"to reach it over ssh, run this on your computer:\n  {command}", err=True)
        click.echo(f"serving the trace at {viewer.url} until Ctrl-C.", err=True)
        # A browser's command may last as long as its window.
        threading.Thread(target=open_browser, args=(viewer.url_without_token,), daemon=True).start()
        viewer.serve_forever()
