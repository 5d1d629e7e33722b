"""`specprof attach`, by each way of reaching a server.

Each way imports only what it needs: that keeps the start quick, and lets a URL work off Linux.
"""

from __future__ import annotations

from pathlib import Path

from specprof.errors import SpecprofError
from specprof.session.console import say
from specprof.session.live.run import LiveRun
from specprof.session.signals import stop_signals


def attach_here(
    run: LiveRun, pid: int | None, container: str | None, adapter: Path | None, wake: bool
) -> None:
    with stop_signals() as stop:
        from specprof.session.live.targets import Target

        target = Target(adapter, wake, run.options.commands)
        collector = target.at_pid(pid) if container is None else target.in_container(container)
        run.record_and_report(collector, stop)


def attach_by_ray(
    run: LiveRun, address: str, node: str | None, pid: int | None, adapter: Path | None, wake: bool
) -> None:
    from specprof.collectors.attach.adapter_file import read_adapter
    from specprof.collectors.cluster.ray_nodes import collectors_on_nodes
    from specprof.collectors.cluster.search import attach_in_cluster

    own = None if adapter is None else read_adapter(adapter)
    if own is not None and own.signature is None and pid is None:
        raise SpecprofError(
            f"{adapter} has no SIGNATURE by which to find its server. Give --node and --pid."
        )
    # Ray sets a signal handler of its own as it connects, so ours come afterwards.
    with collectors_on_nodes(address) as nodes:
        say(f"searching {len(nodes)} node{'' if len(nodes) == 1 else 's'} of the Ray cluster")
        with stop_signals() as stop:
            collector = attach_in_cluster(nodes, node, pid, own, wake)
            run.record_and_report(collector, stop)


def attach_by_url(
    run: LiveRun, url: str, trace_dir: Path | None, server_trace_dir: str | None
) -> None:
    from specprof.collectors.endpoints.client import Client, parse_address
    from specprof.collectors.endpoints.profiler import TracePlace
    from specprof.collectors.polling.collector import UrlCollector

    client, place = Client(parse_address(url)), TracePlace(trace_dir, server_trace_dir)
    # Signals are caught only afterwards, so that Ctrl-C ends the wait for a first reply.
    collector = UrlCollector(client, run.options.commands, place)
    with stop_signals() as stop:
        run.record_and_report(collector, stop, touches_server=False)
