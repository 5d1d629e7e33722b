from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from specprof.collectors.engines.engine import Hint
from specprof.collectors.engines.registry import ATTACHABLE, TAKES_TRACE_FOLDER, hint, titles
from specprof.commands.options import (
    FILE,
    adapter_options,
    model_option,
    record_options,
    require_linux,
    verdict_options,
)
from specprof.errors import SpecprofError
from specprof.model.commands import (
    DEFAULT_TRIAL_ROUNDS,
    FEWEST_TRIAL_ROUNDS,
    MOST_TRIAL_ROUNDS,
    ContinuousKernels,
    DraftTrial,
)
from specprof.session.analyser import Analyser
from specprof.session.console import say
from specprof.session.live.options import RecordOptions

HELP = f"""Record a running server.

{titles(ATTACHABLE, "and")} are recognised; any other Python server needs --adapter.
Without --pid, --container or --url, the one server that is running is taken. A process that has
only loaded an engine's libraries, as with {hint(Hint.NEEDS_PID)}, needs --pid. Ctrl-C detaches
and prints the report.
"""


@click.command(help=HELP)
@click.option("--pid", type=int, help="Any process of the server, or its launcher.")
@click.option("--container", metavar="NAME", help="The Docker or Podman container that it runs in.")
@click.option(
    "--ray",
    metavar="ADDRESS",
    help="Record every node of the server in this Ray cluster: auto, HOST:PORT or ray://HOST:PORT.",
)
@click.option("--node", metavar="NAME", help="With --ray: a node of the server, where --pid is.")
@click.option(
    "--url",
    metavar="URL",
    help="Poll the server's own endpoints, which needs no privileges. "
    "An API key is taken from SPECPROF_API_KEY.",
)
@click.option(
    "--trace-dir",
    type=FILE,
    metavar="DIR",
    help="For a burst with --url: where the server's profiler folder is on this machine.",
)
@click.option(
    "--server-trace-dir",
    metavar="DIR",
    help=f"The path at which {TAKES_TRACE_FOLDER} sees --trace-dir, to make it write there. "
    f"{TAKES_TRACE_FOLDER} exits if it cannot.",
)
@click.option(
    "--trial",
    is_flag=True,
    help="Measure plain decoding and shorter drafts on the live traffic, by changing the draft "
    f"length of a running {titles(e for e in ATTACHABLE if e.takes_trial)} for a while. Requests "
    "can be slower meanwhile.",
)
@click.option(
    "--trial-rounds",
    type=click.IntRange(FEWEST_TRIAL_ROUNDS, MOST_TRIAL_ROUNDS),
    metavar="N",
    help=f"How many turns each length gets in --trial. Default: {DEFAULT_TRIAL_ROUNDS}.",
)
@record_options
@adapter_options
@model_option
@verdict_options
def attach(
    pid: int | None,
    container: str | None,
    adapter: Path | None,
    wake: bool,
    options: RecordOptions,
    analyser: Analyser,
    url: str | None,
    trace_dir: Path | None,
    server_trace_dir: str | None,
    ray: str | None,
    node: str | None,
    trial: bool,
    trial_rounds: int | None,
) -> None:
    if pid is not None and container is not None:
        raise SpecprofError(
            "give --pid or --container, not both. With --pid, use the pid that the host sees."
        )
    if ray is not None and (container, url) != (None, None):
        raise SpecprofError(f"give --ray or {'--container' if url is None else '--url'}, not both.")
    if node is not None and ray is None:
        raise SpecprofError("--node is for --ray. Without Ray, attach on each node and merge.")
    if server_trace_dir is not None and trace_dir is None:
        raise SpecprofError("--server-trace-dir needs --trace-dir, the same folder as seen here.")
    if url is not None:
        others = {
            "--pid": pid,
            "--container": container,
            "--adapter": adapter,
            "--wake": wake or None,
        }
        given = [flag for flag, value in others.items() if value is not None]
        if given:
            raise SpecprofError(
                f"give --url or {given[0]}, not both. With --url nothing enters the server."
            )
        if ContinuousKernels() in options.commands:
            raise SpecprofError(
                "--kernels continuous must enter the server, and --url does not. "
                "Give --pid, or take a burst with --kernels 20."
            )
    elif trace_dir is not None:
        raise SpecprofError("--trace-dir is for --url. Without it, a burst needs no folder.")
    else:
        require_linux()
    if trial:
        _check_trial(options, {"--url": url, "--ray": ray, "--adapter": adapter})
        say(f"--trial: {DraftTrial.risks}")
        options = replace(options, commands=(DraftTrial(trial_rounds or DEFAULT_TRIAL_ROUNDS),))
    elif trial_rounds is not None:
        raise SpecprofError("--trial-rounds needs --trial.")
    from specprof.session.live.attach import attach_by_ray, attach_by_url, attach_here
    from specprof.session.live.run import LiveRun

    run = LiveRun(options, analyser)
    if url is not None:
        attach_by_url(run, url, trace_dir, server_trace_dir)
    elif ray is not None:
        attach_by_ray(run, ray, node, pid, adapter, wake)
    else:
        attach_here(run, pid, container, adapter, wake)


def _check_trial(options: RecordOptions, other_ways: dict[str, object]) -> None:
    if options.commands:
        raise SpecprofError("give --trial or --kernels, not both. Each would distort the other.")
    if flag := next((flag for flag, value in other_ways.items() if value is not None), None):
        raise SpecprofError(
            f"--trial does not work with {flag}: it needs specprof's own probe in a server on this "
            f"machine, by --pid or --container. {DraftTrial.way_out}."
        )
