from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec

import click

from specprof.commands.options import Number, record_options, require_linux, verdict_options
from specprof.errors import SpecprofError
from specprof.samples import DEFAULT_MODEL
from specprof.session.analyser import Analyser
from specprof.session.console import say
from specprof.session.live.options import RecordOptions
from specprof.session.signals import stop_signals

HEADLESS_DURATION_S = 30.0


@click.command()
@click.option(
    "--traffic",
    type=click.Choice(["copy", "open"]),
    default="copy",
    show_default=True,
    help="Requests whose answers copy the prompt, or open questions.",
)
@click.option(
    "--link-delay-ms",
    type=Number(min=0, max=1000),
    default=0.0,
    metavar="MS",
    help="Slow each all-reduce down by this much.",
)
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A hub name or a folder.")
@record_options
@verdict_options
def demo(
    traffic: str, link_delay_ms: float, model: str, options: RecordOptions, analyser: Analyser
) -> None:
    """Start a real two-rank server on the CPU, send it traffic, and attach to it.

    It runs until you quit the dashboard, or for 30 seconds without one and without --prometheus.
    """
    missing = [name for name in ("torch", "transformers", "accelerate") if not find_spec(name)]
    if missing:
        raise SpecprofError(
            f"the demo needs {' and '.join(missing)}. "
            "In specprof's folder, run: pip install '.[demo]'"
        )
    require_linux()
    from specprof.samples.launcher import running_server, sample_command
    from specprof.samples.traffic import steady_traffic
    from specprof.session.live.run import LiveRun
    from specprof.session.live.targets import Target

    if options.headless and options.duration_s is None and options.exporter is None:
        options = replace(options, duration_s=HEADLESS_DURATION_S)
    run = LiveRun(options, analyser)
    say(f"starting {model} on two ranks. The first run downloads it.")
    command = sample_command(model, link_delay_ms)
    with stop_signals() as stop, running_server(command, 2, stop.is_requested) as server:
        if server is not None:
            say(f"attaching as `specprof attach --pid {server.pids[0]}` would")
            with steady_traffic(server.port, traffic):
                collector = Target(commands=options.commands).at_pid(server.pids[0])
                run.record_and_report(collector, stop)
