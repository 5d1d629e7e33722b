from __future__ import annotations

from pathlib import Path

import click

from specprof.commands.options import FILE, adapter_options, record_options, verdict_options
from specprof.errors import SpecprofError
from specprof.session.analyser import Analyser
from specprof.session.live.options import RecordOptions


@click.command()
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
    help="The path at which SGLang sees --trace-dir, to make it write there. "
    "SGLang exits if it cannot.",
)
@record_options
@adapter_options
@verdict_options
def attach(
    pid: int | None,
    container: str | None,
    adapter: Path | None,
    wake: bool,
    options: RecordOptions,
    analyser: Analyser,
    url: str | None = None,
    trace_dir: Path | None = None,
    server_trace_dir: str | None = None,
    ray: str | None = None,
    node: str | None = None,
) -> None:
    """Record a running server.

    SGLang, vLLM, llama.cpp, TensorRT-LLM and transformers are recognised; any other Python server
    needs --adapter. Without --pid, --container or --url, the one server that is running is
    taken. A process that has only loaded an engine's libraries, as with transformers, needs
    --pid. Ctrl-C detaches and prints the report.
    """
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
        others = {"--pid": pid, "--container": container, "--adapter": adapter}
        given = [flag for flag, value in others.items() if value is not None] + ["--wake"] * wake
        if given:
            raise SpecprofError(
                f"give --url or {given[0]}, not both. With --url nothing enters the server."
            )
        if options.kernels.is_continuous:
            raise SpecprofError(
                "--kernels continuous must enter the server, and --url does not. "
                "Give --pid, or take a burst with --kernels 20."
            )
        _attach_by_url(url, trace_dir, server_trace_dir, options, analyser)
        return
    if trace_dir is not None:
        raise SpecprofError("--trace-dir is for --url. Without it, a burst needs no folder.")
    from specprof.session.live.run import output_path, record_and_report, require_linux
    from specprof.session.signals import stop_signals

    require_linux()
    if ray is not None:
        _attach_by_ray(ray, node, pid, adapter, wake, options, analyser)
        return
    with stop_signals() as stop:
        from specprof.session.live.targets import Target

        path, target = output_path(options), Target(adapter, wake, options.kernels)
        collector = target.at_pid(pid) if container is None else target.in_container(container)
        record_and_report(collector, path, options, analyser, stop)


def _attach_by_ray(
    address: str,
    node: str | None,
    pid: int | None,
    adapter: Path | None,
    wake: bool,
    options: RecordOptions,
    analyser: Analyser,
) -> None:
    from specprof.collectors.attach.adapter_file import read_adapter
    from specprof.collectors.cluster.ray_nodes import collectors_on_nodes
    from specprof.collectors.cluster.search import Wanted, attach_in_cluster
    from specprof.session.console import say
    from specprof.session.live.run import output_path, record_and_report
    from specprof.session.signals import stop_signals

    own = None if adapter is None else read_adapter(adapter)
    if own is not None and own.signature is None and pid is None:
        raise SpecprofError(
            f"{adapter} has no SIGNATURE by which to find its server. Give --node and --pid."
        )
    path = output_path(options)
    # Ray sets a signal handler of its own as it connects, so ours come afterwards.
    with collectors_on_nodes(address) as nodes:
        say(f"searching {len(nodes)} node{'' if len(nodes) == 1 else 's'} of the Ray cluster")
        with stop_signals() as stop:
            collector = attach_in_cluster(nodes, Wanted(node, pid, own, wake, options.kernels))
            record_and_report(collector, path, options, analyser, stop)


def _attach_by_url(
    url: str,
    trace_dir: Path | None,
    server_trace_dir: str | None,
    options: RecordOptions,
    analyser: Analyser,
) -> None:
    from specprof.collectors.endpoints.address import parse_address
    from specprof.collectors.endpoints.client import Client
    from specprof.collectors.endpoints.trace_folder import TracePlace
    from specprof.collectors.polling.attachment import UrlAttachment
    from specprof.session.live.run import output_path, record_and_report
    from specprof.session.signals import stop_signals

    client, path = Client(parse_address(url)), output_path(options)
    # Signals are caught only afterwards, so that Ctrl-C ends the wait for a first reply.
    collector = UrlAttachment(client, options.kernels, TracePlace(trace_dir, server_trace_dir))
    with stop_signals() as stop:
        record_and_report(collector, path, options, analyser, stop, touches_server=False)
