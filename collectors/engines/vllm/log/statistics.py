"""vLLM's line of throughput and load, and the line of speculation that follows it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median, median_low

from specprof.collectors.engines.vllm.log.acceptance import Acceptance, read_acceptance
from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.load import (
    FROM_LOAD,
    NAME_THE_SERVERS,
    NEEDS_RUNNING,
    SILENCE_S,
    Changes,
    steady_batch,
)
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import SHARES, Line, Values
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.servers import Reader, Server
from specprof.collectors.windows import PPM, Window

LOG = LogFormat("vllm", "vLLM (`Avg generation throughput`, `SpecDecoding metrics`)")

LOAD = Line(
    r"(?:Engine (?P<replica>INT) : Avg|Avg) (?:prompt throughput : (?P<prompt_rate>NUM) "
    r"tokens/s , Avg )?generation throughput :",
    r"generation throughput : (?P<rate>NUM) tok",
    r"Running : (?P<running>INT) req",
    r"(?:Waiting|Pending) : (?P<waiting>INT) req",
    r"KV cache usage : (?P<kv_percent>NUM) %",
    r"Prefix cache hit rate : (?P<hit_percent>NUM) %",
    needs="prompt_rate rate running kv_percent",
    keywords=("generation throughput",),
    trimmed_to={"rate": "generation throughput"},
)
SPECULATION = Line(
    r"SpecDecoding metrics :",
    r"Mean acceptance length : (?P<length>INT\.\d\d|NUM(?=,\D))",
    r"Drafted throughput : (?P<drafted_rate>NUM) tok",
    r"Accepted : (?P<accepted>INT) tok",
    r"Drafted : (?P<drafted>INT) tok",
    rf"Per- position acceptance rate : (?P<shares>{SHARES})",
    r"(?P<has_rate>Draft acceptance rate) : (?:NUM|nan) %",
    needs="accepted drafted shares",
    longest=3000,
    trimmed_to={"length": "Mean acceptance length", "shares": "Per-position acceptance rate"},
    follows=LOAD,
)
INTERVAL_S = 10.0  # unless the lines come more often
MOST_HELD = 512  # ticks, which together tell the interval
FEWEST_TOKENS, FULL_COVERAGE = 50, 0.9
FEWEST_CROWDED, CROWDED_SHARE = 3, 0.25  # of the ticks
NO_LENGTH = "these lines give neither the drafts nor their length"
NEEDS_LOAD = "it needs vLLM's `Avg generation throughput` lines too"
SEVERAL_SERVERS = (
    f"the lines of several servers are mixed, with nothing that names them; {NAME_THE_SERVERS}"
)
NOT_STEADY = (
    "no window had about as many requests running at its start as at its end; keep the load "
    "steady for 30 seconds, or use `specprof attach --url`"
)


@dataclass(slots=True, eq=False)
class Tick:
    """The one or two lines that a replica printed at one time."""

    first: Entry
    load: Values
    before: Values  # the load at its last tick
    at_s: int | None
    gap_s: int | None = None  # since that tick
    acceptance: Acceptance | None = None
    after: Tick | None = None


@LOG.reader(LOAD, SPECULATION)
class Ticks(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._held: list[Tick] = []
        self._latest: dict[int | None, Tick] = {}  # by replica
        self._replica: int | None = None
        self._last_line: object = None
        self._has_speculated = False
        self._depth, self._always_drafts, self._has_line = Changes(), Changes(), Changes()

    def take(self, entry: Entry) -> None:
        values, at_s = entry.values, entry.prefix.time_s
        if (named := _replica_of(entry)) is not None:
            self._replica = named
        last_line, self._last_line = self._last_line, (at_s, self._replica, values)
        if at_s is not None and last_line == self._last_line:  # a logger with two handlers
            return
        tick = self._latest.get(self._replica)
        if entry.line is LOAD:
            self._begin(entry, values, tick)
            return
        # Replicas that log for themselves may come between each other's two lines.
        if tick is None or tick.acceptance or abs(_between(tick.at_s, at_s) or 0) > 2:
            tick = self._begin(entry, LOAD.no_values, tick)
        tick.acceptance, self._has_speculated = read_acceptance(values), True

    def flush(self, may_be_cut: bool) -> None:
        self._add(len(self._held), may_be_cut)

    def _begin(self, entry: Entry, load: Values, before: Tick | None) -> Tick:
        if len(self._held) >= MOST_HELD:
            self._add(MOST_HELD // 2, may_be_cut=False)
        at_s = entry.prefix.time_s
        tick = self._latest[self._replica] = Tick(entry, load, LOAD.no_values, at_s)
        if before is not None:
            tick.before, tick.gap_s, before.after = before.load, _between(before.at_s, at_s), tick
        self._held.append(tick)
        return tick

    def _add(self, count: int, may_be_cut: bool) -> None:
        interval_s, is_mixed = _interval_s(self._held), _are_of_several_servers(self._held)
        for tick in self._held[:count]:
            # No line means no draft, but at the end of a log it may have been cut off.
            is_in_doubt = may_be_cut and self._has_speculated and tick is self._held[-1]
            # Of several servers, only what a line of speculation says by itself can be trusted.
            trusted = replace(tick, load=LOAD.no_values) if is_mixed else tick
            window = _window(trusted, interval_s, is_in_doubt or is_mixed)
            run = self.server.add(tick.first, window, self._starts_run(tick, window))
            run.speculates |= tick.acceptance is not None
            if is_mixed:
                run.add_notice(SEVERAL_SERVERS)
            elif tick.load["running"] is None:
                run.add_rate(tick.load["rate"])
        del self._held[:count]

    def _starts_run(self, tick: Tick, window: Window) -> bool:
        """Without start-up lines, a restart shows as silence and then a server that is unlike."""
        # People trim lines to the throughput to set a run with drafts beside one without.
        is_trimmed = tick.at_s is None and tick.load["rate"] and tick.load["running"] is None
        if is_trimmed and self._has_line.to(tick.acceptance is not None):
            return True
        always_drafts = None
        if window.request_steps and (window.delivered or 0) >= FEWEST_TOKENS:
            coverage = (window.drafts or 0) / window.request_steps
            if coverage == 0 or coverage > FULL_COVERAGE:
                always_drafts = coverage > 0
        has_lost_cache = tick.load["hit_percent"] == 0 and (tick.before["hit_percent"] or 0) >= 1
        is_unlike = self._always_drafts.to(always_drafts) or has_lost_cache
        has_other_depth = self._depth.to(len(window.by_position) or None)
        return has_other_depth or (is_unlike and (tick.gap_s or 0) > SILENCE_S)

    @staticmethod
    def finish(run: LogRun) -> None:
        run.facts.setdefault("draft_depth", run.positions or None)
        has_load = any(window.delivered is not None for window in run.windows)
        run.absent["step_ms"] = NOT_STEADY if has_load else NEEDS_LOAD + _pace(run.windows)
        if run.printed_rates:
            run.absent["step_ms"] = NEEDS_RUNNING
        run.absent["tokens_per_step"] = NEEDS_LOAD
        if SEVERAL_SERVERS in run.notices:
            run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), SEVERAL_SERVERS)
        run.absent["accept_length"] = NO_LENGTH
        run.estimated["step_ms"] = FROM_LOAD
        from_rates = "the log's throughput, in which a request's first token counts as a step"
        run.estimated["counts.request_steps"] = run.estimated["delivered"] = from_rates
        if not run.speculates:
            return
        run.estimated["tokens_per_step"] = from_rates
        run.estimated["coverage"] = "the same, with any padded draft counted as a real one"
        counted = (w for w in run.windows if w.drafts is not None and w.drafted is not None)
        if any((w.drafts or 0) * run.positions != w.drafted for w in counted):
            run.estimated["counts.drafts"] = "the printed acceptance, as drafts differ in length"


def _window(tick: Tick, interval_s: float, is_in_doubt: bool) -> Window:
    load, before, acceptance = tick.load, tick.before, tick.acceptance
    window, duration_s = Window(replica=_replica_of(tick.first)), interval_s
    if acceptance:
        window.drafts, window.drafted, window.accepted = acceptance[:3]
        window.by_position = acceptance.shares
        if acceptance.length and not acceptance.drafts:
            window.accept_length_ppm = acceptance.length * PPM
        if acceptance.is_span_exact and abs((acceptance.span_s or 0) / interval_s - 1) < 0.2:
            duration_s = acceptance.span_s or interval_s
    elif not (is_in_doubt or _lost_its_line(tick)):
        window.drafts = window.drafted = window.accepted = 0

    window.running, window.waiting = load["running"], load["waiting"]
    if (kv_percent := load["kv_percent"]) is not None:
        window.kv_permille = kv_percent * 10
    # A prompt's tokens are counted when its prefill ends, but its cache hits when it starts.
    hits = (load["hit_percent"], before["hit_percent"])
    window.holds_prefill = (
        bool(load["prompt_rate"])
        or (None not in hits and hits[0] != hits[1])
        or (kv_percent is not None and kv_percent < (before["kv_percent"] or 0))
    )
    if load["rate"] is None:
        return window
    window.delivered = tokens = round(load["rate"] * duration_s)
    if window.drafts is None or window.accepted is None:
        return window
    if tokens - window.accepted >= window.drafts / 2:
        window.request_steps = max(tokens - window.accepted, window.drafts)
    batch = steady_batch(load["running"], before["running"])
    if batch and window.request_steps and (tick.gap_s or 0) <= 1.5 * interval_s + 1:
        window.running, window.step_ns = batch, batch * duration_s / window.request_steps * 1e9
    return window


def _lost_its_line(tick: Tick) -> bool:
    """Whether the next window drafted throughout, and says that a line was printed in this one."""
    if not ((after := tick.after) and (own := after.acceptance) and after.load["rate"]):
        return False
    if not (own.span_s and own.drafts) or after.gap_s is None or own.accepted is None:
        return False
    drafting_s: float = (own.drafts + own.accepted) / after.load["rate"]
    return abs(after.gap_s - own.span_s) < 2 and drafting_s > FULL_COVERAGE * own.span_s


def _are_of_several_servers(ticks: list[Tick]) -> bool:
    """Each server keeps its own beat, so their lines together come too often, or unevenly."""
    crowded = sum(_is_crowded(tick, tick.after) for tick in ticks if tick.after)
    return crowded >= max(FEWEST_CROWDED, CROWDED_SHARE * len(ticks))


def _is_crowded(tick: Tick, after: Tick) -> bool:
    if after.gap_s is None or after.gap_s < 0:
        return False
    if tick.acceptance and (own := after.acceptance) and own.is_span_exact and own.span_s:
        return after.gap_s < own.span_s - 2  # it counts from before the last such line
    if tick.gap_s is None or tick.gap_s < 0:
        return False
    return abs(after.gap_s - tick.gap_s) >= 2 and after.gap_s + tick.gap_s <= INTERVAL_S + 1


def _interval_s(ticks: list[Tick]) -> float:
    gaps_s = [tick.gap_s for tick in ticks if tick.gap_s is not None and tick.gap_s >= 0]
    confirmed_s = [
        span_s
        for tick in ticks
        if tick.acceptance and (span_s := tick.acceptance.span_s) and tick.gap_s is not None
        if abs(span_s - tick.gap_s) <= 1
    ]
    if len(confirmed_s) > 2 and len(confirmed_s) * 2 > len(gaps_s):
        return median(confirmed_s)
    usual_s = median_low(gaps_s) if any(gaps_s) else INTERVAL_S
    if usual_s < INTERVAL_S - 1:  # the stamps have whole seconds, so only a mean is exact
        return max(fmean(gap_s for gap_s in gaps_s if gap_s <= usual_s + 1), 0.01)
    return usual_s if len(gaps_s) > 5 and max(gaps_s) - min(gaps_s) <= 1 else INTERVAL_S


def _pace(windows: list[Window]) -> str:
    paces_ms = []
    for before, own in pairwise(windows):
        if before.at_ns is None or own.at_ns is None or not (before.drafts and own.drafts):
            return ""
        paces_ms.append((own.at_ns - before.at_ns) / 1e6 / own.drafts)
    if not paces_ms:
        return ""
    return (
        f"; a step took an estimated {median(paces_ms):.1f} ms if one request ran throughout, "
        "with a draft in every step"
    )


def _replica_of(entry: Entry) -> int | None:
    own: int | None = entry.values.get("replica")
    return entry.prefix.printer.replica if own is None else own


def _between(earlier_s: int | None, later_s: int | None) -> int | None:
    return None if earlier_s is None or later_s is None else later_s - earlier_s
