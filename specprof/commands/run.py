from __future__ import annotations

import sys
from pathlib import Path

import click

from specprof.commands.options import (
    adapter_options,
    model_option,
    record_options,
    require_linux,
    verdict_options,
)
from specprof.session.analyser import Analyser
from specprof.session.live.options import RecordOptions
from specprof.session.signals import stop_signals


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@record_options
@adapter_options
@model_option
@verdict_options
def run(
    command: tuple[str, ...],
    adapter: Path | None,
    wake: bool,
    options: RecordOptions,
    analyser: Analyser,
) -> None:
    """Start a server and record it, without ptrace.

    `q` and --duration end the recording and leave the server running; `specprof attach --pid`
    can then record it again, also without ptrace. Ctrl-C stops the server too.
    """
    require_linux()
    from specprof.session.launch import Supervisor
    from specprof.session.live.run import LiveRun
    from specprof.session.live.targets import Target

    target, live = Target(adapter, wake, options.commands), LiveRun(options, analyser)
    with stop_signals() as stop:
        exit_code = Supervisor(command, target, live, stop).record_and_report()
    sys.exit(exit_code)
