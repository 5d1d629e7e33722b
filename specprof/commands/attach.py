from __future__ import annotations

from pathlib import Path

import click

from specprof.commands.options import (
    Judge,
    RecordOptions,
    adapter_options,
    record_options,
    verdict_options,
)
from specprof.errors import SpecprofError


@click.command()
@click.option("--pid", type=int, help="Any process of the server, or its launcher.")
@click.option("--container", metavar="NAME", help="The Docker or Podman container that it runs in.")
@record_options
@adapter_options
@verdict_options
def attach(
    pid: int | None,
    container: str | None,
    adapter: Path | None,
    wake: bool,
    options: RecordOptions,
    judge: Judge,
) -> None:
    """Record a running server.

    SGLang, vLLM, llama.cpp, TensorRT-LLM and transformers are recognised; any other Python server
    needs --adapter. Without --pid or --container, the one server that is running is taken.
    Ctrl-C detaches and prints the report.
    """
    if pid is not None and container is not None:
        raise SpecprofError(
            "give --pid or --container, not both. With --pid, use the pid that the host sees."
        )
    from specprof.commands.live import output_path, record_and_report, require_linux, stop_signals

    require_linux()
    with stop_signals() as stop:
        from specprof.commands.targets import Target

        path, target = output_path(options), Target(adapter, wake, options.burst)
        collector = target.at_pid(pid) if container is None else target.in_container(container)
        record_and_report(collector, path, options, judge, stop)
