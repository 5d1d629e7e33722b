from __future__ import annotations

import sys
from pathlib import Path

import click

from specprof.commands.options import adapter_options, record_options, verdict_options
from specprof.session.analyser import Analyser
from specprof.session.live.options import RecordOptions


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@record_options
@adapter_options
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
    from specprof.session.live.run import output_path, require_linux
    from specprof.session.signals import stop_signals

    require_linux()
    from specprof.session.launch.supervisor import Supervisor
    from specprof.session.live.targets import Target

    target, path = Target(adapter, wake, options.kernels), output_path(options)
    with stop_signals() as stop:
        exit_code = Supervisor(command, target, path, options, stop).record_and_report(analyser)
    sys.exit(exit_code)
