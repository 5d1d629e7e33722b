"""The probes of one server on several nodes, as one recording on the driver's clock."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import attrgetter

import numpy as np

from specprof.collectors.attach.collector import ProbeCollector, Records
from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.cluster.clock import earlier
from specprof.collectors.cluster.remote import RemoteChannel, RemoteNode
from specprof.collectors.cluster.servers import ClusterServer
from specprof.collectors.collector import Collector, Extension
from specprof.collectors.hardware.nodes import joined_hardware, joined_samples
from specprof.collectors.inject.payload import Adapter
from specprof.model.facts import Node
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.records import ABSENT

NO_PY_SPY = "py-spy does not run under --ray; `specprof attach --pid` on one node runs it"
KEPT_STEPS = 65_536  # more than pass while a node is silent, or the recorder stalls
KEPT_BEFORE_NS = 2_000_000_000  # of another rank's counts, before the last that was taken


class ClusterCollector(ProbeCollector[RemoteChannel]):
    def __init__(
        self, server: ClusterServer, adapter: Adapter, wake: bool, notices: list[str]
    ) -> None:
        super().__init__(server.engine, server.has_scheduler)
        self.facts = replace(self.facts, notices=notices, host_functions={"problem": NO_PY_SPY})
        self._nodes = list(dict.fromkeys(part.node for part in server.parts))
        self._lost_at: dict[RemoteNode, int] = {}
        self._counting: defaultdict[int, ReplicaCounts] = defaultdict(ReplicaCounts)
        self._held: Records = []  # until every node has been read up to their time
        self._is_detaching = False
        self.extend(GpusOfNodes(self._nodes))
        self._schedulers: set[RemoteChannel] = set()
        replicas = server.replicas()
        for member in server.members:
            channel = RemoteChannel(server.node_of(member), member.pid, replicas[member])
            channel.node.channels.append(channel)
            self._channels.append(channel)
            self._replicas.add(channel)
            if member.is_head:
                self._schedulers.add(channel)
        with ThreadPoolExecutor(len(self._nodes)) as pool:
            jobs = [pool.submit(node.enter, adapter, wake) for node in self._nodes]
        if failure := next(filter(None, (job.exception() for job in jobs)), None):
            self._close_nodes()
            raise failure

    def _poll(self) -> Tables:
        tables = super()._poll()
        self._describe_nodes()
        return tables

    def _detach(self) -> Tables:
        try:
            return super()._detach()
        finally:
            self._close_nodes()
            self._describe_nodes()

    def _start_recording(self, found: int, expected: int) -> None:
        if found < expected and not self._lost_at:
            self._notice(f"{found} of {expected} ranks were found in the cluster")
        self.state, self.cause = State.RECORDING, ""

    def _fetch(self) -> None:
        for node in self._nodes:
            node.fetch()

    def _end_commands(self) -> None:
        super()._end_commands()
        self._is_detaching = True

    def _receive(self) -> None:
        super()._receive()
        # Only now, so that the last records of a lost node are matched with all of its ranks.
        for node in self._nodes:
            if node.lost and node not in self._lost_at and not self._holds_records_of(node):
                self._go_on_without(node)

    def _in_order(self, records: Records) -> Records:
        """Keys can repeat, so the records of all nodes must meet in the order of their times."""
        for channel, record in records:
            assert isinstance(channel, RemoteChannel)
            ours = earlier(record, channel.node.clock.offset_ns)
            if isinstance(ours, Counts):
                self._counting[channel.replica].add(channel, ours)
            else:
                self._held.append((channel, ours))
        living = [channel for channel in self._channels if not channel.node.lost]
        for replica, counting in self._counting.items():
            taken = counting.take(living)
            if self._is_detaching:
                # A node that is silent, and not yet given up for lost, seems to keep its hooks.
                taken += counting.finish([each for each in living if not each.has_hooks()])
            first = self._replicas.counting_channel(replica)
            self._held += [(first, counts) for counts in taken]
        ordered = super()._in_order(self._held)
        # A node that has just been lost still sets the limit, until its ranks are given up.
        read_ns = [node.read_until_ns for node in self._nodes if node not in self._lost_at]
        until_ns = min(read_ns, default=0)
        due = sum(self._is_detaching or record.at_ns <= until_ns for _, record in ordered)
        self._held = ordered[due:]
        return ordered[:due]

    def _holds_records_of(self, lost: RemoteNode) -> bool:
        others = (node for node in self._nodes if not node.lost)
        return not self._is_detaching and any(n.read_until_ns < lost.read_until_ns for n in others)

    def _has_all_steps_of_burst(self) -> bool:
        return not any(isinstance(r, Timing) and r.burst_step != ABSENT for _, r in self._held)

    def _go_on_without(self, node: RemoteNode) -> None:
        self._lost_at[node] = 0 if self.newest_step is None else self.newest_step + 1
        self._held = [
            (channel, record)
            for channel, record in self._held
            if isinstance(record, Counts) or channel not in node.channels
        ]
        self._channels = [channel for channel in self._channels if channel.node is not node]
        self._replicas.expect(self._channels)
        for channel in node.channels:
            channel.burst_outcome = channel.burst_outcome or {"problem": f"{node.name} was lost"}
        schedulers = self._schedulers.intersection(node.channels)
        if not self._channels or (schedulers and not self._schedulers.intersection(self._channels)):
            lost = f"{node.name} was lost: {node.lost}"
            self._end(State.FAILED, f"{lost}, and no other node can count the server's steps")
        elif schedulers:
            replicas = ", ".join(map(str, sorted(channel.replica for channel in schedulers)))
            self._notice(f"{node.name} was lost, and the steps of replica {replicas} with it")
        else:
            self._notice(f"{node.name} was lost, and the other nodes go on")

    def _describe_nodes(self) -> None:
        self.facts = replace(self.facts, nodes=list(map(self._described, self._nodes)))

    def _described(self, node: RemoteNode) -> Node:
        ranks = (self._replicas.rank_of(channel) for channel in node.channels)
        return Node(
            node.name,
            sorted(rank for rank in ranks if rank is not None),
            lost=node.lost if node in self._lost_at else "",
            lost_at_step=self._lost_at.get(node),
            clock_offset_ns=node.clock.offset_ns,
            clock_error_ns=node.clock.error_ns,
            clock_from="round trips",
        )

    def _close_nodes(self) -> None:
        with ThreadPoolExecutor(len(self._nodes)) as pool:
            list(pool.map(RemoteNode.close, self._nodes))


class GpusOfNodes(Extension):
    """Each node samples its own, and sends the samples along with its probes' records."""

    def __init__(self, nodes: list[RemoteNode]) -> None:
        self._nodes = nodes

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        has_gpus = collector.facts.device not in (None, "cpu")
        for node in self._nodes:
            ranks = [channel for channel in node.channels if channel.rank is not None]
            ranks.sort(key=lambda channel: channel.rank or 0)
            uuids, pids = [each.gpu for each in ranks], [each.pid for each in ranks]
            if ranks and (has_gpus or any(uuids)):
                node.gpus = (uuids, pids, collector.newest_step)
        self._tell_hardware(collector)

    def after_detach(self, collector: Collector, tables: Tables) -> None:
        self._tell_hardware(collector)

    def take_rows(self) -> Tables:
        samples = []
        for at, node in enumerate(self._nodes):
            if node.samples:
                samples.append(joined_samples(np.array(node.samples), at, node.clock.offset_ns))
                node.samples.clear()
        return {"gpu_samples": samples} if samples else {}

    def _tell_hardware(self, collector: Collector) -> None:
        hardware = joined_hardware(collector.facts.nodes, [node.hardware for node in self._nodes])
        collector.facts = replace(collector.facts, hardware=hardware)


class ReplicaCounts:
    """Takes each step's counts once. In most engines every rank counts, so any can take over."""

    def __init__(self) -> None:
        self._source: Channel | None = None
        self._taken: deque[Counts] = deque(maxlen=KEPT_STEPS)
        self._waiting: defaultdict[Channel, deque[Counts]] = defaultdict(
            lambda: deque(maxlen=KEPT_STEPS)
        )
        self._is_taking_over = False

    def add(self, channel: Channel, counts: Counts) -> None:
        self._waiting[channel].append(counts)

    def take(self, living: Collection[Channel]) -> list[Counts]:
        """No more will come from a channel that is not among the `living`."""
        taken = self._take_from_source(has_ended=self._source not in living)
        if self._source not in living:
            ready = [channel for channel in self._waiting if channel in living]
            self._source = min(ready, key=lambda channel: channel.rank or 0, default=None)
            self._is_taking_over = bool(self._taken)
            taken += self._take_from_source(has_ended=False)
        if self._taken:
            last_ns = self._taken[-1].at_ns
            for waiting in self._waiting.values():
                _drop_before(waiting, last_ns - KEPT_BEFORE_NS)
            # So that the nearest to any of those is still here.
            _drop_before(self._taken, last_ns - 2 * KEPT_BEFORE_NS)
        return taken

    def finish(self, whole: Collection[Channel]) -> list[Counts]:
        """Take what was held back. The `whole` channels have been read to their end."""
        return self.take(whole) + self.take(living=())

    def _take_from_source(self, has_ended: bool) -> list[Counts]:
        if self._source is None:
            return []
        new = list(self._waiting[self._source])
        if self._is_taking_over:
            new = _after(list(self._taken), new, has_ended)
        if new:
            self._waiting[self._source].clear()
            self._taken += new
            self._is_taking_over = False
        return new


def _drop_before(steps: deque[Counts], at_ns: int) -> None:
    while steps and steps[0].at_ns < at_ns:
        steps.popleft()


def _after(taken: list[Counts], theirs: list[Counts], has_ended: bool) -> list[Counts]:
    """Two ranks count one step at slightly different times, so find it by its content."""
    last = taken[-1]
    if not (same := _equal_to(last, theirs)):
        return [counts for counts in theirs if counts.at_ns > last.at_ns]
    at = min(same, key=lambda at: abs(theirs[at].at_ns - last.at_ns))
    nearest, later = theirs[at], theirs[at + 1 :]
    # It may be a step of an earlier, equal request, as long as a nearer one can still arrive.
    if theirs[-1].at_ns - last.at_ns >= last.at_ns - nearest.at_ns:
        return later
    if not has_ended:
        return []
    # None will. So it is the nearest equal step that was taken, which tells the ranks' skew.
    skew_ns = min((nearest.at_ns - taken[at].at_ns for at in _equal_to(last, taken)), key=abs)
    return [counts for counts in later if counts.at_ns - skew_ns > last.at_ns]


def _equal_to(step: Counts, others: list[Counts]) -> list[int]:
    """The positions of those with the same content."""
    content = attrgetter("key", "kind", "tokens", "context_tokens")
    return [at for at, other in enumerate(others) if content(other) == content(step)]
