"""Recording one run: from inside the server where that is possible, and else through its URL."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from specprof.collectors.collector import Collector
from specprof.collectors.endpoints.client import Address, Client
from specprof.collectors.engines.registry import with_traits
from specprof.collectors.load.completions import LoadFailed
from specprof.collectors.polling.collector import UrlCollector
from specprof.errors import SpecprofError
from specprof.model.facts import ClientFacts, Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.stores import Appears, FileStore
from specprof.session.live.recorder import Recorder
from specprof.session.live.targets import Target
from specprof.session.sinks.base import Ending
from specprof.session.sinks.recording import RecordingSink
from specprof.session.sweep.server import Server

TICK_S = 0.05
HOOKING_S = 1.0  # an idle process may start the probe only with its next request
LONGEST_HOOKING_S = 30.0
FINISHED = "the load had ended"


class NothingRecorded(LoadFailed):
    """The load was not to blame, so another way of recording may work."""


def attached(server: Server) -> Collector:
    """Raises SpecprofError with the reason, as for a server in a container."""
    collector = Target().at_pid(server.command.keeper_pid)
    try:
        began_s = time.monotonic()
        while collector.state is not State.RECORDING and not server.stop.is_requested():
            collector.poll()
            waited_s = time.monotonic() - began_s
            if collector.state is State.ARMED and waited_s > HOOKING_S:
                break
            if collector.has_ended or waited_s > LONGEST_HOOKING_S:
                raise SpecprofError(collector.cause or "the probe found nothing to hook")
            time.sleep(TICK_S)
    except BaseException:
        collector.detach()
        raise
    return collector


def polled(address: Address) -> Collector:
    return UrlCollector(Client(address))


def record(
    collector: Collector,
    path: Path,
    apply_load: Callable[[], ClientFacts],
    check: Callable[[Facts], None],
) -> Facts:
    """Takes the collector over. The file appears only if all went well, and `check` agrees."""
    is_cut_off = False
    try:
        store = FileStore(path, appears=Appears.WHEN_SAVED)
    except BaseException:
        collector.detach()
        raise
    with closing(store):
        sink = _RunSink(store)
        recorder = Recorder(collector, [sink], lambda: is_cut_off)
        recorder.start()
        try:
            sink.client = apply_load()
        except BaseException:
            is_cut_off = True
            raise
        finally:
            recorder.join()
        if isinstance(recorder.error, SpecprofError):
            raise NothingRecorded(recorder.error.summary.removesuffix("."))
        if recorder.error is not None:
            raise recorder.error
        if sink.facts.ended != FINISHED:
            raise LoadFailed(sink.facts.ended or "the recording was cut off")
        if not sink.has_steps:
            raise NothingRecorded("no step of the server was seen while the load ran")
        check(facts := with_traits(sink.facts))
        store.save()
    return facts


class _RunSink(RecordingSink):
    """It ends the recording once it is told what the client saw, and stores that."""

    def __init__(self, store: FileStore) -> None:
        super().__init__(store)
        self.client: ClientFacts | None = None
        self.facts, self.has_steps = Facts(), False

    def take(self, tables: Tables, facts: Facts, state: State) -> Ending | None:
        client = self.client
        self.facts = replace(facts, client=client or ClientFacts())
        self.has_steps |= any(len(rows) for t in ("steps", "windows") for rows in tables.get(t, ()))
        return super().take(tables, self.facts, state) or (client and Ending(FINISHED)) or None

    def close(self) -> None:
        """The store is still to be saved."""
