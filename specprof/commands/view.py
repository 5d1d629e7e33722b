from __future__ import annotations

from pathlib import Path

import click

from specprof.commands.options import FILE, Judge, has_terminal, open_recording, verdict_options
from specprof.errors import SpecprofError


@click.command()
@click.argument("source", type=FILE)
@verdict_options
def view(source: Path, judge: Judge) -> None:
    """Open a recording in the dashboard."""
    from specprof.recording.facts import plain_text
    from specprof.tui.app import Dashboard

    report = judge(open_recording(source))
    if not has_terminal():
        raise SpecprofError("the dashboard needs a terminal. Use `specprof report` without one.")
    Dashboard(lambda: report, status=lambda: plain_text(source.name), is_live=False).run()
