from __future__ import annotations

import click

from specprof.commands.options import Judge, RecordOptions, record_options, verdict_options


@click.command()
@click.option("--pid", type=int, help="Any process of the server, or its launcher.")
@record_options
@click.option(
    "--wake",
    is_flag=True,
    help="Interrupt the server's main thread once, if it never leaves its wait by itself.",
)
@verdict_options
def attach(pid: int | None, wake: bool, options: RecordOptions, judge: Judge) -> None:
    """Record a running SGLang, vLLM or transformers server.

    Without --pid, the one server that is running is taken. Ctrl-C detaches and prints the report.
    """
    from specprof.commands.live import output_path, record_and_report, stop_signals

    with stop_signals() as stop:
        record_and_report(pid, output_path(options), options, judge, stop, wake)
