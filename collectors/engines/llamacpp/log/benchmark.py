"""The table of mtp-bench.py, with which people measure llama-server: one request on each row."""

from __future__ import annotations

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import CUT, Line
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.servers import Reader, Server
from specprof.collectors.logs.summaries import (
    NOT_IN_TOTALS,
    ONE_AT_A_TIME,
    decoding_ms,
    one_request,
)

LOG = LogFormat("llamacpp")

ROW = Line(
    r"(?:(?P<name>[A-Za-z][\w.-]{0,60})\s{1,60})?pred = (?P<tokens>INT) draft = (?P<drafted>INT) "
    rf"acc = (?P<accepted>INT)(?![\d{CUT}])",
    r"tok/s = (?P<rate>INT\.\d+)",
    keywords=("pred=",),
    longest=200,
)
MOST_ROWS = 10_000


@LOG.reader(ROW)
class Table(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._rows: dict[str | None, bool] = {}  # whether each prompt of this table had drafts

    def take(self, entry: Entry) -> None:
        name, tokens, drafted, accepted, rate = entry.values.values()
        # People paste a table for each setting, all of the same prompts.
        starts_run = name in self._rows and (name is not None or self._rows[name] != bool(drafted))
        if starts_run or len(self._rows) > MOST_ROWS:
            self._rows.clear()
        self._rows[name] = bool(drafted)
        window = one_request(tokens, decoding_ms(tokens, rate), accepted, drafted)
        self.server.add(entry, window, starts_run)

    @staticmethod
    def finish(run: LogRun) -> None:
        run.estimated["step_ms"] = ONE_AT_A_TIME
        run.explain_absent(NOT_IN_TOTALS)
