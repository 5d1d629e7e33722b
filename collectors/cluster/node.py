"""The collector on one node. It enters the ranks there, and hands on what their probes write.

It must import no compiled package but psutil, which Ray brings. The probes hear a heartbeat only
when the driver asks for records, so they leave if either of the two dies or hangs.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

import psutil

from specprof.collectors.channel.memory import SharedMemory, put_probe_in
from specprof.collectors.cluster import wire
from specprof.collectors.cluster.survey import describe_node, find_parts
from specprof.collectors.hardware.sampler import GpuSampler, ServerView
from specprof.collectors.inject.helper.client import Helpers
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe import ring
from specprof.collectors.probe.ordering import fence
from specprof.collectors.processes import is_alive
from specprof.errors import SpecprofError
from specprof.locks import in_turn

PROBE_WORDS = (ring.STATE, ring.DROPPED_COUNTS, ring.DROPPED_TIMINGS)
# In the order of their writing.
DRIVER_WORDS = (ring.BURST_STEPS, ring.BURST_ORDERS, ring.WINDOW_ORDER, ring.STOP)

Answer = tuple[dict[str, Any], list[wire.Record]]


class SpecprofNode:
    def __init__(self) -> None:
        self._found: dict[int, psutil.Process] = {}
        self._entered: list[SharedMemory] = []
        self._sampler = GpuSampler()

    def answer(self, verb: str, request: str) -> bytes:
        received_ns = time.monotonic_ns()
        verbs: dict[str, Callable[..., Answer]] = {
            "survey": self._survey,
            "enter": self._enter,
            "exchange": self._exchange,
            "leave": self._leave,
        }
        try:
            header, records = verbs[verb](**json.loads(request))
        except SpecprofError as error:
            header, records = {"refusal": str(error)}, []
        times = {"received_ns": received_ns, "sent_ns": time.monotonic_ns()}
        return wire.pack(header | times, records)

    def _survey(self, adapter_name: str | None, signature: dict[str, Any] | None) -> Answer:
        parts = find_parts(adapter_name, signature)
        self._found = {process.pid: process for part in parts for process in part.processes}
        return describe_node(parts), []

    def _enter(self, pids: list[int], source: str, file: str, wake: bool) -> Answer:
        with in_turn(f"attach to {min(pids)}"), Helpers() as helpers:
            adapter = Adapter(source, file)
            for process in (self._found[pid] for pid in pids):
                self._entered.append(put_probe_in(process, adapter, wake, ring.RING_BYTES, helpers))
                for each in self._entered:  # the first must not wait 8 s for the last
                    each.beat()
        return {}, []

    def _exchange(self, orders: list[list[int]], gpus: dict[str, Any] | None) -> Answer:
        probes: list[dict[str, Any]] = []
        records: list[wire.Record] = []
        for entered, words in zip(self._entered, orders, strict=False):
            shared, garbage = entered.ring, ""
            for at, word in zip(DRIVER_WORDS, words, strict=True):
                shared.words[at] = word
                fence()
            entered.beat()
            # Read first, so that everything which the probe said before this state is in hand.
            lives = is_alive(entered.process)
            own_words = [min(shared.words[at], 2**62) for at in PROBE_WORDS]
            count = len(records)
            try:
                shared.read(records)
            except ValueError as error:
                garbage = str(error)
            about = {"is_alive": lives, "words": own_words, "records": len(records) - count}
            probes.append(about | {"note": shared.note, "garbage": garbage})
        return {"probes": probes, **(self._sample(**gpus) if gpus else {})}, records

    def _sample(self, uuids: list[str], pids: list[int], newest_step: int | None) -> dict[str, Any]:
        self._sampler.watch(ServerView(tuple(uuids), frozenset(pids), newest_step))
        return {"hardware": self._sampler.hardware, "samples": self._sampler.take_rows()}

    def _leave(self) -> Answer:
        self._sampler.stop()
        while self._entered:
            entered = self._entered.pop()
            entered.ring.words[ring.STOP] = 1
            entered.close()
        return {}, []
