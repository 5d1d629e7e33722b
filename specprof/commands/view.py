from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import click

from specprof.commands.options import Judge, has_terminal, verdict_options
from specprof.commands.sources import STANDARD_INPUT, opened, source_arguments
from specprof.errors import SpecprofError


@click.command()
@source_arguments
@verdict_options
def view(sources: tuple[Path, ...], judge: Judge) -> None:
    """Open a recording or traces in the dashboard."""
    from specprof.recording.facts import plain_text
    from specprof.tui.app import Dashboard

    with opened(sources) as recording:
        report = judge(recording)
    if STANDARD_INPUT in sources:  # the keys must come from the terminal, not from the pipe
        with suppress(OSError), open("/dev/tty", "rb") as terminal:
            os.dup2(terminal.fileno(), 0)
    if not has_terminal():
        raise SpecprofError("the dashboard needs a terminal. Use `specprof report` without one.")
    title = plain_text(", ".join(source.name for source in sources))
    Dashboard(lambda: report, status=lambda: title, is_live=False).run()
