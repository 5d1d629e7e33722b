"""Asking every node what runs there, and attaching to the one server that is meant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from specprof.collectors.attach.adapter_file import AdapterFile
from specprof.collectors.cluster.collector import ClusterCollector
from specprof.collectors.cluster.remote import NodeLost, RemoteNode, Transport, garbled
from specprof.collectors.cluster.servers import Survey, choose, join_parts, read_survey
from specprof.collectors.discovery.servers import SIGNATURES
from specprof.collectors.engines.registry import PYTHON_ENGINES, titles
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.errors import SpecprofError
from specprof.model.untrusted import MOST_ITEMS
from specprof.redaction import plain_text

SURVEY_TIMEOUT_S = 60.0  # with the start of the collector
MOST_AT_ONCE = 64


def attach_in_cluster(
    transports: Sequence[Transport],
    node_name: str | None,
    pid: int | None,
    own: AdapterFile | None,
    wake: bool,
) -> ClusterCollector:
    """Takes the transports over, and closes those of the nodes that it does not need."""
    unused = [RemoteNode(transport) for transport in transports]
    try:
        surveys, notices = _survey_all(unused, own)
        servers = join_parts([part for survey in surveys.values() for part in survey.parts])
        if not servers:
            raise _no_server(len(surveys), notices, own)
        server = choose(servers, node_name, pid)
        nodes = {part.node for part in server.parts}
        if len(nodes) > MOST_ITEMS:
            raise SpecprofError(
                f"the server spans {len(nodes)} nodes; specprof takes {MOST_ITEMS}."
            )
        is_alone = all(member.is_head for member in server.members)
        if is_alone and any(server.engine in survey.unhookable for survey in surveys.values()):
            notices.append(PYTHON_ENGINES[server.engine].unhookable_notice)
        adapter = Adapter(own.source, own.file) if own else Adapter(adapter_source(server.engine))
        unused = [node for node in unused if node not in nodes]
    finally:
        for node in unused:
            node.close()
    return ClusterCollector(server, adapter, wake, notices)


def _survey_all(
    nodes: list[RemoteNode], adapter: AdapterFile | None
) -> tuple[dict[RemoteNode, Survey], list[str]]:
    """Also names the nodes, and says which gave no answer."""
    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        jobs = [pool.submit(_survey, node, adapter) for node in nodes]
    surveys: dict[RemoteNode, Survey] = {}
    notices = []
    for node, job in zip(nodes, jobs, strict=True):
        try:
            survey = job.result()
        except (NodeLost, SpecprofError) as error:
            notices.append(f"node {node.address} was not searched: {plain_text(str(error))}")
            continue
        if all(survey.machine != other.machine for other in surveys.values()):
            surveys[node] = survey
    hosts, taken = Counter(survey.host for survey in surveys.values()), Counter[str]()
    for node, survey in surveys.items():
        name = survey.host if survey.host and hosts[survey.host] == 1 else node.address
        taken[name] += 1
        node.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
    return surveys, notices


def _survey(node: RemoteNode, adapter: AdapterFile | None) -> Survey:
    signature = adapter.signature._asdict() if adapter and adapter.signature else None
    name = adapter.name if adapter else None
    try:
        answer = node.ask("survey", SURVEY_TIMEOUT_S, adapter_name=name, signature=signature).header
        survey = read_survey(node, answer)
        if not {part.engine for part in survey.parts} <= ({name} if name else set(SIGNATURES)):
            raise ValueError("an engine is unknown")
        return survey
    except ValueError as error:
        raise NodeLost(garbled(error)) from None


def _no_server(searched: int, notices: list[str], adapter: AdapterFile | None) -> SpecprofError:
    sought = "server for this adapter" if adapter else f"{titles(PYTHON_ENGINES.values())} server"
    opening = (
        f"no {sought} was found on the {searched} searched node{'' if searched == 1 else 's'}. "
        "It must have loaded, and run in the same container as Ray and as the same user."
    )
    return SpecprofError("\n".join([opening, *(f"  {notice}" for notice in notices)]))
