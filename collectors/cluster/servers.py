"""Which of the nodes' processes make up one server, by their connections to each other."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta, convert

from specprof.collectors.cluster.remote import RemoteNode
from specprof.collectors.discovery.servers import ONLY_LIBRARIES
from specprof.collectors.engines.registry import PYTHON_ENGINES, title_of
from specprof.collectors.processes import Connection, far_ends
from specprof.errors import SpecprofError
from specprof.model.facts import Count
from specprof.redaction import plain_text

MOST_REPLICAS = 10_000


@dataclass(frozen=True, eq=False)
class Member:
    """A process that gets the probe."""

    pid: Count
    command: str
    role: str  # no two of one server share it; may be empty
    is_head: bool
    replica: Annotated[int, Meta(ge=0, lt=MOST_REPLICAS)] | None  # as its title says
    connections: set[Connection]


@dataclass(frozen=True, eq=False)
class ServerPart:
    """What a node takes for a server. Its answer has all of this but `node`."""

    node: RemoteNode
    engine: str
    needs_head: bool
    is_known_only_by_libraries: bool
    members: Annotated[list[Member], Meta(min_length=1)]
    relatives: list[Count]  # the pids that lead to it
    launcher_connections: set[Connection]

    @cached_property
    def connections(self) -> set[Connection]:
        return self.launcher_connections.union(*(member.connections for member in self.members))


@dataclass(frozen=True)
class ClusterServer:
    parts: list[ServerPart]

    @property
    def engine(self) -> str:
        return self.parts[0].engine

    @property
    def members(self) -> list[Member]:
        """Schedulers first."""
        members = [member for part in self.parts for member in part.members]
        return sorted(members, key=lambda member: not member.is_head)

    @property
    def has_scheduler(self) -> bool:
        return not self.parts[0].needs_head or self.members[0].is_head

    def node_of(self, member: Member) -> RemoteNode:
        return next(part.node for part in self.parts if member in part.members)

    def replicas(self) -> dict[Member, int]:
        """A worker belongs to the scheduler that it follows on its node, or is connected to."""
        heads = [member for member in self.members if member.is_head]
        is_numbered = all(head.replica is not None for head in heads)
        numbers = {
            head: (head.replica or 0) if is_numbered else at for at, head in enumerate(heads)
        }
        for part in self.parts:
            head = None
            for member in part.members:
                head = member if member.is_head else head
                far = far_ends(member.connections)
                own = head or max(heads, key=lambda h: len(h.connections & far), default=None)
                numbers[member] = (member.replica or 0) if own is None else numbers[own]
        return numbers


@dataclass
class Survey:
    """What runs on one node."""

    host: str
    machine: str
    parts: list[ServerPart]
    unhookable: list[str]  # the engines that have ranks there which the probe cannot hook


def read_survey(node: RemoteNode, answer: dict[str, Any]) -> Survey:
    """A node's answer is data: a bad one is a ValueError."""
    parts = convert(answer.get("parts"), list[dict[str, Any]])
    survey = convert(answer | {"parts": [part | {"node": node} for part in parts]}, Survey)
    survey.host = plain_text(survey.host)
    survey.unhookable = [name for name in survey.unhookable if name in PYTHON_ENGINES]
    return survey


def join_parts(parts: list[ServerPart]) -> list[ClusterServer]:
    """The most connected first, since servers can talk too, as to hand over a KV cache."""
    owners: defaultdict[Connection, list[int]] = defaultdict(list)
    for at, part in enumerate(parts):
        for connection in part.connections:
            owners[connection].append(at)
    ties = Counter(
        (a, b)
        for a, part in enumerate(parts)
        for connection in far_ends(part.connections) - part.connections
        for b in owners.get(connection, ())
        if a < b and part.engine == parts[b].engine
    )
    groups = [[part] for part in parts]
    for (a, b), _ in ties.most_common():
        first, second = (next(g for g in groups if parts[at] in g) for at in (a, b))
        if first is not second and not _roles(first) & _roles(second):
            groups.remove(second)
            first += second
    return [ClusterServer(sorted(group, key=parts.index)) for group in groups]


def _roles(parts: list[ServerPart]) -> set[str]:
    return {member.role for part in parts for member in part.members} - {""}


def choose(servers: list[ClusterServer], node: str | None, pid: int | None) -> ClusterServer:
    """`node` and `pid` narrow the choice. Unless one server is left, none is touched."""

    def parts_on_node(server: ClusterServer) -> list[ServerPart]:
        return [p for p in server.parts if node in (None, p.node.name, p.node.address)]

    fitting = [server for server in servers if parts_on_node(server)]
    if pid is not None:
        own = [s for s in fitting if any(m.pid == pid for p in parts_on_node(s) for m in p.members)]
        fitting = own or [s for s in fitting if any(pid in p.relatives for p in parts_on_node(s))]
    if len(fitting) == 1:
        if pid is None and all(part.is_known_only_by_libraries for part in fitting[0].parts):
            raise SpecprofError(f"{ONLY_LIBRARIES}:\n{choice_line(fitting[0])}")
        return fitting[0]
    opening = f"{len(fitting)} servers run in the cluster. Choose one:"
    if not fitting:
        asked = "" if pid is None else f" {pid}"
        if node is not None:
            asked += f" on {plain_text(node)}"
        opening = f"no server has a process{asked}. Choose one of these:"
    raise SpecprofError("\n".join([opening, *map(choice_line, fitting or servers)]))


def choice_line(server: ClusterServer) -> str:
    first, nodes = server.members[0], {part.node.name for part in server.parts}
    return (
        f"  --node {server.node_of(first).name} --pid {first.pid:<8} {title_of(server.engine)}"
        f" on {', '.join(sorted(nodes))}: {plain_text(first.command)}"
    )
