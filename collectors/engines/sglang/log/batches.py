"""The lines that SGLang prints of its batches."""

from __future__ import annotations

import math

from specprof.collectors.engines.sglang.log.crowding import note_if_crowded, note_pace
from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.load import (
    FROM_LOAD,
    NEEDS_RUNNING,
    ROUNDING,
    SILENCE_S,
    Changes,
    steady_batch,
)
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.servers import Reader, Server
from specprof.collectors.windows import PPM, Window
from specprof.records import GraphMode

LOG = LogFormat("sglang", "SGLang (`Decode batch`)")

DECODE = Line(  # its accept rate has meant two things, so it only serves to notice another depth
    r"Decode batch",
    r"#running- req : (?P<running>INT) ,",
    r"#(?:full )?token : (?P<context_tokens>INT) ,",
    r"token usage : (?P<kv_share>INT\.\d\d)",
    r"accept len : (?P<length>INT\.\d\d|NUM(?=,\D))",
    r"accept rate : (?P<accept_rate>INT\.\d\d)",
    r"cuda graph : (?P<has_graph>True|False)",
    r"gen throughput \(token/s\) : (?P<rate>INT\.\d\d|NUM(?=,\D))",
    r"#queue- req : (?P<waiting>INT)",
    needs="running rate waiting",
    trimmed_to={"length": "accept len:", "rate": "gen throughput"},
)
PREFILL = Line(r"Prefill batch", r"#running- req : (?P<running>INT) ,", r"#queue- req : INT")
STEPS_A_LINE = 40  # the default of --decode-log-interval
NO_COUNTS = "SGLang's log has no counts; use `specprof attach`"
NOT_STEADY = (
    "no `Decode batch` line has a throughput over steady load, free of idle time; keep the load "
    "steady for a few lines"
)
GRAPH_MODES = {"True": GraphMode.FULL, "False": GraphMode.EAGER}


@LOG.reader(DECODE, PREFILL)
class Batches(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._last: Entry | None = None
        self._speculates = Changes()
        # By replica, since its last line of decoding:
        self._running: dict[int | None, int | None] = {}
        self._has_prefilled: set[int | None] = set()
        self._was_idle: set[int | None] = set()

    def take(self, entry: Entry) -> None:
        printer, running = entry.prefix.printer, entry.values["running"]
        if entry.line is PREFILL:
            self._has_prefilled.add(printer.replica)
            if running == 0:
                self._was_idle.add(printer.replica)
        elif not printer.stage and running != 0:  # every stage of a pipeline prints the same batch
            self._take_decode(entry, printer.replica)

    def _take_decode(self, entry: Entry, replica: int | None) -> None:
        line = entry.values
        running, length, rate = line["running"], line["length"], line["rate"]
        length = length if length and length >= 1 else None
        if not (running or length or rate):
            return
        speculates = length is not None or line["accept_rate"] is not None
        is_plain = not speculates and rate is not None
        window = Window(
            running=running,
            waiting=line["waiting"],
            kv_permille=line["kv_share"] and line["kv_share"] * 1000,
            context_tokens=line["context_tokens"],
            graph_mode=GRAPH_MODES.get(line["has_graph"]),
            holds_prefill=replica in self._has_prefilled,
            assumed_request_steps=(running or 1) * STEPS_A_LINE,
            accept_length_ppm=length and length * PPM,
        )
        if is_plain:
            window.drafts = window.drafted = window.accepted = 0
        batch = steady_batch(running, self._running.get(replica) or running)
        if batch and rate and replica not in self._was_idle:
            window.running, tokens = batch, 1 if is_plain else length
            window.step_ns = tokens and batch * tokens / rate * 1e9

        starts_run = self._speculates.to(speculates if speculates or is_plain else None)
        run = self.server.add(entry, window, starts_run or _is_restart(self._last, entry))
        run.speculates |= speculates
        if running is None:
            run.add_rate(rate)
        elif rate and (time := entry.prefix.time):
            note_pace(run, replica, time.seconds, running * (length or 1) / rate)
        self._last, self._running[replica] = entry, running
        self._has_prefilled.discard(replica)
        self._was_idle.discard(replica)

    @staticmethod
    def finish(run: LogRun) -> None:
        interval = run.facts.get("settings", {}).get("decode_log_interval")
        if type(interval) is not int or interval <= 0:
            interval = STEPS_A_LINE
        for window in run.windows:
            window.assumed_request_steps = (
                (window.assumed_request_steps or 0) * interval / STEPS_A_LINE
            )
        note_if_crowded(run, interval)
        run.absent |= dict.fromkeys(("counts", "coverage"), NO_COUNTS)
        run.absent["step_ms"] = NEEDS_RUNNING if run.printed_rates else NOT_STEADY
        run.estimated["step_ms"] = FROM_LOAD
        if [window for window in run.windows if window.step_ns] == run.windows[:1]:
            run.estimated["step_ms"] += "'s first line, which may span idle time"
        if run.speculates and len({window.running for window in run.windows} - {None}) > 1:
            by_load = "the printed lengths, weighted by the requests running"
            run.estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), by_load)


def _is_restart(earlier: Entry | None, later: Entry) -> bool:
    """Silence, and then another graph mode or draft length."""
    if earlier is None or not (earlier.prefix.time and later.prefix.time):
        return False
    if later.prefix.time.seconds - earlier.prefix.time.seconds <= SILENCE_S:
        return False
    one, other = earlier.values, later.values
    has_other_graphs = {one["has_graph"], other["has_graph"]} == set(GRAPH_MODES)
    return (has_other_graphs and one["running"] == other["running"]) or _has_other_depth(one, other)


def _has_other_depth(*lines: Values) -> bool:
    """Whether no draft length fits all the lines, with or without the bonus token."""
    if any(line["length"] is None or line["accept_rate"] is None for line in lines):
        return False
    for bonus in (0, 1):
        each = [(line["length"] - bonus, line["accept_rate"]) for line in lines]
        least = max((tokens - ROUNDING) / (rate + ROUNDING) for tokens, rate in each)
        if all(math.ceil(least) * (rate - ROUNDING) <= tokens + ROUNDING for tokens, rate in each):
            return False
    return True
