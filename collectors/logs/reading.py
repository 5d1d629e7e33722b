"""One pass over a log, which hands each known line to the reader of its server."""

from __future__ import annotations

from itertools import repeat

import numpy as np
import pandas as pd

from specprof.collectors.logs import sglang_lines, vllm_lines
from specprof.collectors.logs.kinds import STARTS, Kind
from specprof.collectors.logs.llamacpp_lines import LlamaReader
from specprof.collectors.logs.periodic import Engine, Server
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.saved_metrics import SavedMetrics
from specprof.collectors.logs.scan import Scanned, Scanner
from specprof.collectors.logs.single import Line, Reader
from specprof.collectors.logs.startup import ENGINES, Startups
from specprof.collectors.logs.totals import TotalsReader
from specprof.collectors.logs.vllm_v0_lines import V0Reader
from specprof.errors import SpecprofError

MOST_SERVERS = 1000
KINDS = list(Kind)
PERIODIC: dict[tuple[Kind, Kind], Engine] = {
    (Kind.VLLM_LOAD, Kind.VLLM_DRAFTS): vllm_lines,
    (Kind.SGLANG_DECODE, Kind.SGLANG_PREFILL): sglang_lines,
}
READERS: dict[Kind, type[Reader]] = {
    **dict.fromkeys((Kind.V0_DRAFTS, Kind.V0_TIMES), V0Reader),
    **dict.fromkeys(KINDS[Kind.LLAMA_SLOT : Kind.LLAMA_STATISTICS + 1], LlamaReader),
    **dict.fromkeys((Kind.TOTAL, Kind.DECODED, Kind.LENGTHS), TotalsReader),
}
NO_LINES = "the log has no line of statistics; add those that the server prints under load"


class Reading:
    def __init__(self, name: str) -> None:
        self._name, self._scanner, self._startups = name, Scanner(), Startups()
        self._servers: dict[tuple[Engine, float], Server] = {}
        self._readers: dict[tuple[type[Reader], float], Reader] = {}
        self._periodic, self._from_totals, self._others = Runs(), Runs(), Runs()
        self.metrics = SavedMetrics()

    @property
    def left_out(self) -> int:
        return self._periodic.left_out + self._from_totals.left_out + self._others.left_out

    def take(self, chunk: bytes) -> None:
        if (scanned := self._scanner.scan(chunk)) is None:
            return
        frame = scanned.frame
        all_kinds, servers = frame["kind"].to_numpy(), frame["server"].to_numpy()
        self._take_single(scanned)
        for (one, other), engine in PERIODIC.items():
            is_engines = (all_kinds == one) | (all_kinds == other)
            for key in pd.unique(servers[is_engines]):
                lines = frame[is_engines & (servers == key)]
                if (engine, key) not in self._servers:
                    self._check_room()
                    self._servers[engine, key] = Server(engine, self._periodic)
                starts = self._startups.starts(lines["origin"].iloc[0], engine.NAME)
                self._servers[engine, key].take(lines, starts, scanned.label)
        for runs in (self._periodic, self._from_totals, self._others):
            runs.bound()

    def finish(self) -> list[Run]:
        for server in self._servers.values():
            server.finish()
        for reader in self._readers.values():
            reader.end_run()
        runs = [run for run in self._others.kept if run.size]
        # V0's throughput lines have no speculation lines of their own, and miscount its tokens.
        runs += [run for run in self._periodic.kept if run.speculates or not _overlaps(run, runs)]
        # A verbose server prints its replies too.
        runs += [run for run in self._from_totals.kept if not _overlaps(run, runs)]
        only_warnings = self._startups.describe(runs)
        for run in only_warnings:
            keys = ("counts", "step_ms", "tokens_per_step", "accept_length", "coverage")
            run.absent |= dict.fromkeys(keys, NO_LINES)
        for engine in PERIODIC.values():
            for run in runs:
                if run.engine == engine.NAME and run in self._periodic.kept:
                    engine.finish(run)
        return sorted(runs + only_warnings, key=lambda run: run.first_place)

    def _take_single(self, scanned: Scanned) -> None:
        rows = np.flatnonzero(scanned.frame["kind"].to_numpy() > Kind.SGLANG_PREFILL)
        kinds, places, origins, servers, times_s = (
            scanned.frame[name].to_numpy()[rows]
            for name in ("kind", "place", "origin", "server", "time_s")
        )
        fields = (
            map(KINDS.__getitem__, kinds.astype(int).tolist()),
            *(each.tolist() for each in (places.astype(int), origins, times_s * 1e9)),
            scanned.values(rows),
            repeat(scanned),
        )
        for line, server in zip(map(Line, *fields), servers.tolist(), strict=True):
            kind, origin = line.kind, line.origin
            if reader := READERS.get(kind):
                if (reader, server) not in self._readers:
                    self._check_room()
                    runs = self._from_totals if reader is TotalsReader else self._others
                    self._readers[reader, server] = reader(runs, origin)
                self._readers[reader, server].take(line)
            elif kind == Kind.SAMPLE:
                self.metrics.take(line)
            else:
                self._startups.take(line)
                for each in self._readers.values() if kind in STARTS else ():
                    if each.engine == ENGINES[kind] and each.origin == origin:
                        each.end_run()

    def _check_room(self) -> None:
        if len(self._servers) + len(self._readers) >= MOST_SERVERS:
            raise SpecprofError(
                f"{self._name} has lines of over {MOST_SERVERS:,} servers. Pick one with grep."
            )


def _overlaps(run: Run, others: list[Run]) -> bool:
    return any(
        (other.engine, other.origin) == (run.engine, run.origin)
        and other.first_place <= run.last_place + 1
        and run.first_place <= other.last_place + 1
        for other in others
    )
