"""One pass over a log, which hands each known line to the reader of its server."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.engines.llamacpp import log_lines as llamacpp_lines
from specprof.collectors.engines.sglang import log_lines as sglang_lines
from specprof.collectors.engines.vllm import log_lines as vllm_lines
from specprof.collectors.engines.vllm import log_lines_v0 as vllm_v0_lines
from specprof.collectors.logs.kinds import FAMILY_OF, STARTS, Family, Kind
from specprof.collectors.logs.periodic import Engine, Server
from specprof.collectors.logs.prompts import without_prompts
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.saved_metrics import SavedMetrics
from specprof.collectors.logs.scan import Scanned, Scanner
from specprof.collectors.logs.single import Line
from specprof.collectors.logs.startup import Startups
from specprof.collectors.logs.totals import TotalsReader
from specprof.errors import SpecprofError

MOST_SERVERS = 1000
READERS: dict[Family, Engine] = {
    Family.VLLM: vllm_lines,
    Family.VLLM_V0: vllm_v0_lines,
    Family.SGLANG: sglang_lines,
    Family.LLAMACPP: llamacpp_lines,
}
KINDS = list(Kind)
FAMILIES = np.array([FAMILY_OF.get(kind, -1) for kind in Kind])
TOTALS = (Kind.TOTAL, Kind.DECODED, Kind.LENGTHS)
NO_LINES = "the log has no line of statistics; add those that the server prints under load"


class Reading:
    def __init__(self, name: str) -> None:
        self._name, self._scanner, self._startups = name, Scanner(), Startups()
        self._servers: dict[tuple[Family, float], Server] = {}
        self._totals: dict[float, TotalsReader] = {}
        self._runs, self._from_totals = {family: Runs() for family in Family}, Runs()
        self.metrics = SavedMetrics()

    @property
    def left_out(self) -> int:
        return sum(runs.left_out for runs in (*self._runs.values(), self._from_totals))

    def take(self, chunk: bytes) -> None:
        if (scanned := self._scanner.scan(without_prompts(chunk))) is None:
            return
        families, servers = FAMILIES[scanned.column("kind").astype(int)], scanned.column("server")
        self._take_single(scanned, np.flatnonzero(families < 0))
        for family, engine in READERS.items():
            for key in pd.unique(servers[families == family]):
                lines = scanned.lines(family, (families == family) & (servers == key))
                if (family, key) not in self._servers:
                    self._check_room()
                    self._servers[family, key] = Server(engine, self._runs[family])
                starts = self._startups.starts(lines["origin"].iloc[0], engine.NAME)
                self._servers[family, key].take(lines, starts, scanned.label)
        for runs in (*self._runs.values(), self._from_totals):
            runs.bound()

    def finish(self) -> list[Run]:
        for server in self._servers.values():
            server.finish()
        for reader in self._totals.values():
            reader.end_run()
        kept = {family: runs.kept for family, runs in self._runs.items()}
        # V0's throughput lines have no speculation lines of their own, and miscount its tokens.
        kept[Family.VLLM] = [
            run
            for run in kept[Family.VLLM]
            if run.speculates or not _overlaps(run, kept[Family.VLLM_V0])
        ]
        runs = [run for own in kept.values() for run in own]
        # A verbose server prints its replies too.
        runs += [run for run in self._from_totals.kept if not _overlaps(run, runs)]
        only_warnings = self._startups.describe(runs)
        for run in only_warnings:
            keys = ("counts", "step_ms", "tokens_per_step", "accept_length", "coverage")
            run.absent |= dict.fromkeys(keys, NO_LINES)
        for family, own in kept.items():
            for run in own:
                READERS[family].finish(run)
        runs = [run for run in runs if run.size] + only_warnings
        return sorted(runs, key=lambda run: run.first_place)

    def _take_single(self, scanned: Scanned, rows: np.ndarray) -> None:
        columns = (scanned.column(n)[rows].tolist() for n in ("kind", "place", "origin", "server"))
        for number, place, origin, server, values in zip(
            *columns, scanned.values(rows), strict=True
        ):
            line = Line(kind := KINDS[int(number)], int(place), origin, values, scanned)
            if kind in TOTALS:
                if server not in self._totals:
                    self._check_room()
                    self._totals[server] = TotalsReader(self._from_totals, origin)
                self._totals[server].take(line)
            elif kind == Kind.SAMPLE:
                self.metrics.take(line)
            else:
                self._startups.take(line)
                for each in self._totals.values() if kind in STARTS else ():
                    if each.origin == origin:
                        each.end_run()

    def _check_room(self) -> None:
        if len(self._servers) + len(self._totals) >= MOST_SERVERS:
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
