from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import click

from specprof.commands.options import (
    model_option,
    run_option,
    source_arguments,
    time_range_options,
    verdict_options,
)
from specprof.errors import SpecprofError
from specprof.model.time_range import TimeRange
from specprof.session.analyser import Analyser
from specprof.session.console import has_terminal, progress
from specprof.session.inputs import STANDARD_INPUT
from specprof.session.signals import stop_signals
from specprof.session.sources import opened


@click.command()
@source_arguments
@run_option
@time_range_options
@model_option
@verdict_options
def view(
    sources: tuple[Path, ...], analyser: Analyser, run: int | None, time_range_s: TimeRange | None
) -> None:
    """Open a recording, a log, saved metrics or traces in the dashboard."""
    from specprof.session.dashboard import RecordingFeed, show
    from specprof.tui.app import Dashboard

    with opened(sources, run, time_range_s) as recording:
        with progress("analysing"):
            report = analyser(recording)
        if STANDARD_INPUT in sources:  # the keys must come from the terminal, not from the pipe
            with suppress(OSError), open("/dev/tty", "rb") as terminal:
                os.dup2(terminal.fileno(), 0)
        if not has_terminal():
            raise SpecprofError(
                "the dashboard needs a terminal. Use `specprof report` without one."
            )
        title = ", ".join(source.name for source in sources)
        name = "specprof" if sources[0] == STANDARD_INPUT else sources[0].absolute().stem
        feed = RecordingFeed(recording.place, analyser, name, (recording, report))
        with stop_signals() as stop:  # a signal must not leave a temporary recording behind
            show(Dashboard(feed, lambda: title, lambda: stop.is_requested() or not has_terminal()))
