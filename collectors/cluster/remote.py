"""The driver's end of one node's collector, and its copies of the rings there."""

from __future__ import annotations

import json
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Protocol

from msgspec import Meta, Struct, convert

from specprof.collectors.channel.base import Channel
from specprof.collectors.cluster import wire
from specprof.collectors.cluster.clock import NodeClock
from specprof.collectors.cluster.node import DRIVER_WORDS, PROBE_WORDS
from specprof.collectors.hardware.sampler import MOST_WAITING_ROWS
from specprof.collectors.inject.payload import Adapter
from specprof.errors import SpecprofError
from specprof.model.facts import Count, Facts, HardwareFacts, Integer
from specprof.records import TABLES
from specprof.redaction import plain_text

EXCHANGE_INTERVAL_S = 0.1
LOST_AFTER_S = 7.0  # its probes leave after 8
ENTER_TIMEOUT_S, LEAVE_TIMEOUT_S = 120.0, 2.0
MOST_UNREAD = 300  # answers. If the recorder hangs, the heartbeats must stop
FIRST_TRIPS = 20
LONGEST_REFUSAL_LINES = 20
SAMPLE_WORDS = len(TABLES["gpu_samples"])

GpuSample = Annotated[list[Integer], Meta(min_length=SAMPLE_WORDS, max_length=SAMPLE_WORDS)]


class NodeLost(Exception):
    """Its collector has died or fallen silent. The text says which."""


class Transport(Protocol):
    address: str

    def call(self, verb: str, request: str, timeout_s: float) -> object:
        """What `SpecprofNode.answer` returned. Raises NodeLost."""

    def close(self) -> None:
        """End the collector."""


class NodeReply(NamedTuple):
    header: dict[str, Any]
    records: list[wire.Record]
    trip_ns: tuple[int, int, int, int]


class ProbeNews(Struct):
    is_alive: bool
    words: list[Count]  # PROBE_WORDS
    records: Count  # how many of the reply's are this probe's
    note: str
    garbage: str


class RingCopy:
    def __init__(self) -> None:
        self.words = [0] * (max(DRIVER_WORDS) + 1)
        self.note = self.garbage = ""
        self.records: list[wire.Record] = []

    def read(self, into: list[wire.Record]) -> None:
        into += self.records
        self.records = []
        if self.garbage:
            raise ValueError(self.garbage)


class RemoteChannel(Channel):
    def __init__(self, node: RemoteNode, pid: int, replica: int) -> None:
        self.node, self.pid, self.copy = node, pid, RingCopy()
        self._lives = True
        super().__init__(f"process {pid} on {node.name}", self.copy)
        self.replica = replica

    def update(self, news: ProbeNews, records: list[wire.Record]) -> None:
        for at, word in zip(PROBE_WORDS, news.words, strict=True):
            self.copy.words[at] = word
        self.copy.note, self._lives = news.note, news.is_alive
        self.copy.garbage = self.copy.garbage or plain_text(news.garbage)
        self.copy.records += records

    def is_alive(self) -> bool:
        return self._lives

    def has_hooks(self) -> bool:
        return not self.node.lost and super().has_hooks()

    def close(self) -> None:
        self.forget_burst()


class RemoteNode:
    """A thread asks for records, so that a node which hangs holds up no other."""

    def __init__(self, transport: Transport) -> None:
        self.name = self.address = plain_text(transport.address)
        self.channels: list[RemoteChannel] = []
        self.lost = ""  # why
        self.clock = NodeClock()
        self.read_until_ns = 0  # on our clock: every record before this is in hand
        self.gpus: tuple[list[str], list[int], int | None] | None = None  # for `GpuSampler.watch`
        self.hardware: HardwareFacts = {}
        self.samples: deque[list[int]] = deque(maxlen=MOST_WAITING_ROWS)
        self._transport = transport
        self._replies: deque[NodeReply | Exception] = deque()  # an error is the last
        self._closing = threading.Event()
        self._asker = threading.Thread(target=self._keep_asking, name="node", daemon=True)

    def ask(self, verb: str, timeout_s: float, **request: object) -> NodeReply:
        asked_ns = time.monotonic_ns()
        data = self._transport.call(verb, json.dumps(request), timeout_s)
        answered_ns = time.monotonic_ns()
        try:
            header, records = wire.unpack(data)
            received_ns = convert(header.get("received_ns"), Count)
            sent_ns = convert(header.get("sent_ns"), Count)
            if sent_ns < received_ns:
                raise ValueError("its clock is impossible")
        except ValueError as error:
            raise NodeLost(garbled(error)) from None
        if "refusal" in header:
            lines = str(header["refusal"]).splitlines()[:LONGEST_REFUSAL_LINES]
            raise SpecprofError(f"on {self.name}, " + "\n".join(map(plain_text, lines)))
        return NodeReply(header, records, (asked_ns, received_ns, sent_ns, answered_ns))

    def enter(self, adapter: Adapter, wake: bool) -> None:
        """Set the clock while nothing is entered, put the probes in, and keep asking."""
        pids = [channel.pid for channel in self.channels]
        code = {"source": adapter.source, "file": adapter.file}
        try:
            for _ in range(FIRST_TRIPS):
                reply = self.ask("exchange", LOST_AFTER_S, orders=[], gpus=None)
                self.clock.add_trip(*reply.trip_ns)
            self.clock.settle()
            self.ask("enter", ENTER_TIMEOUT_S, pids=pids, wake=wake, **code)
        except NodeLost as error:
            self.lost = str(error)
            raise SpecprofError(
                f"{self.name} was lost while attaching: {error}. Try again."
            ) from None
        self._asker.start()

    def fetch(self) -> None:
        """Move what has arrived into the channels."""
        while self._replies and not self.lost:
            reply = self._replies.popleft()
            try:
                if isinstance(reply, Exception):
                    self.lost = plain_text(str(reply))
                else:
                    self._take(reply)
            except ValueError as error:
                self.lost = garbled(error)
        if self.lost:
            self._closing.set()

    def close(self) -> None:
        self._closing.set()
        if self._asker.is_alive():
            self._asker.join(LEAVE_TIMEOUT_S)
        if self.channels and not self.lost:
            with suppress(NodeLost, SpecprofError):
                self.ask("leave", LEAVE_TIMEOUT_S)
        self._transport.close()

    def _take(self, reply: NodeReply) -> None:
        header, at = reply.header, 0
        probes = convert(header.get("probes"), list[ProbeNews])
        for channel, news in zip(self.channels, probes, strict=True):
            channel.update(news, reply.records[at : at + news.records])
            at += news.records
        self.clock.add_trip(*reply.trip_ns)
        self.clock.settle()
        self.read_until_ns = reply.trip_ns[0]
        self.hardware = Facts().updated(header).hardware or self.hardware
        self.samples += convert(header.get("samples", []), list[GpuSample])

    def _keep_asking(self) -> None:
        try:
            while not self._closing.is_set():
                if len(self._replies) < MOST_UNREAD:
                    # Backwards: an order's length is written before its number, and read after.
                    orders = [
                        [channel.copy.words[at] for at in DRIVER_WORDS[::-1]][::-1]
                        for channel in self.channels
                    ]
                    reply = self.ask("exchange", LOST_AFTER_S, orders=orders, gpus=self.gpus)
                    self._replies.append(reply)
                self._closing.wait(EXCHANGE_INTERVAL_S)
        except (NodeLost, SpecprofError) as error:
            self._replies.append(error)


def garbled(error: ValueError) -> str:
    return plain_text(f"its collector sent garbage: {error}")
