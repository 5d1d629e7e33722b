"""The lines that llama-server prints at the end of each request."""

from __future__ import annotations

from dataclasses import dataclass, field

from specprof.collectors.engines.llamacpp.log.concurrency import SlotOrder, batches_by_time
from specprof.collectors.engines.llamacpp.log.drafters import (
    Chain,
    Chains,
    add_totals,
    extends,
    printed_totals,
)
from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.load import ROUNDING, Changes
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import CUT, SHARES, Line, Values
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.logs.servers import Reader, Server
from specprof.collectors.windows import NS_PER_MS, Window

LOG = LogFormat("llamacpp", "llama.cpp (`eval time`, `statistics`)")
LOG.ignore(Line("prompt eval time ="))

SLOT = Line(  # newer builds repeat it before each of a request's lines
    r"print_timing : id (?P<slot>INT) \| task (?P<task>INT) \|(?! (?:eval|draft|total|graphs|n_))",
    keywords=("print_timing",),
)
TIME = Line(
    r"eval time =",
    r"eval time = (?P<ms>INT[.,]\d\d) ms / (?:(?P<tokens>INT) tokens|INT runs)",
    needs="ms",
    longest=200,
)
ACCEPTANCE = Line(
    r"draft acceptance(?: rate)? =",
    r"\( (?P<accepted>INT) accepted / (?P<drafted>INT) gen",
    r"mean (?:len|acceptance length) = (?P<length>INT\.\d\d)",
    needs="drafted",
    longest=200,
    follows=TIME,
)
# The running totals of each drafter in its chain. Older builds keep them for each slot. Those
# builds have no hyphen in a drafter's name.
STATISTICS = Line(
    r"statistics (?P<name>[a-z][\w-]{0,20}?(?:(?<=-) [\w-]{1,20}?)?) : #calls",
    r"#calls(?:\(b,g,a\) = (?P<requests>INT)\s+| = )(?P<calls>INT)(?(requests)\s+INT) ,",
    r"#gen drafts = (?P<drafts>INT) ,",
    r"#gen tokens = (?P<drafted>INT) ,",
    rf"#acc tokens = (?P<accepted>INT)(?![\d{CUT}])",
    rf"#acc rate/pos = \((?P<shares>{SHARES}|)\)",
    r"dur\(b,g,a[\w,]{0,20}\) = NUM , (?P<ms>NUM) ,(?: NUM ,?){0,8}(?: ms)?",
    needs="calls accepted",
    keywords=("#calls",),
    longest=3000,
)
# Without times, these show how many slots were busy.
LAUNCH = Line(
    r"launch_slot_? : id (?P<slot>INT) \| task (?:(?P<task>INT) \|)?",
    rises="task",
    keywords=("launch_slot",),
)
RELEASE = Line(r"release : id (?P<slot>INT) \| task", keywords=("release:",))
IN_ORDER = (TIME, ACCEPTANCE, STATISTICS)  # as a request prints them
MOST_HELD, NEIGHBOURS = 2048, 256  # requests; a batch depends on those before and after
NO_DRAFTS = "it needs the `statistics` lines, which newer builds print only with `-lv 4`"
FROM_REQUESTS = "each request's own time, and the requests that ran beside it"
NO_BATCH = (
    "the server has several slots, and these lines do not show how many were busy; a request got "
    "{:.1f} tok/s. Give the whole log, with `--log-prefix --log-timestamps`"
)


@dataclass(slots=True, eq=False)
class Request:
    first: Entry
    head: Entry | None  # the line of its slot just before
    slot: int | None  # the last that was named
    starts_run: bool = False
    last_line: Line = TIME
    time: Values = field(default_factory=lambda: TIME.no_values)
    acceptance: Values | None = None
    chain: Chain = field(default_factory=dict)
    # By the order of launches and ends:
    batch_by_order: int | None = None
    was_joined: bool = False

    @property
    def speculates(self) -> bool:
        return self.acceptance is not None or bool(self.chain)

    @property
    def span_s(self) -> tuple[float, float] | None:
        """While it generated, on the server's uptime."""
        end_s = self.first.prefix.uptime_s or (self.head and self.head.prefix.uptime_s)
        return (end_s - self.time["ms"] / 1000, end_s) if end_s and self.time["ms"] else None


@LOG.reader(SLOT, TIME, ACCEPTANCE, STATISTICS, LAUNCH, RELEASE)
class Requests(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._held: list[Request] = []
        self._added = 0  # of those
        self._previous: Entry | None = None
        self._slot: int | None = None
        self._slots_with_tasks: set[int | None] = set()
        self._order, self._chains, self._has_statistics = SlotOrder(), Chains(), Changes()

    def take(self, entry: Entry) -> None:
        line, values = entry.line, entry.values
        if line is SLOT:
            self._slot = values["slot"]
        elif line is LAUNCH:
            self._order.launch(values["slot"])
        elif line is RELEASE:
            self._order.end(values["slot"])
        elif line is ACCEPTANCE:
            self._request_of(entry).acceptance = values
        elif line is TIME and values["tokens"] is not None:
            self._take_time(entry)
        elif line is STATISTICS:
            self._take_statistics(entry)
        self._previous = entry

    def flush(self, may_be_cut: bool) -> None:
        self._add(len(self._held), may_be_cut)

    def _take_time(self, entry: Entry) -> None:
        request = self._request_of(entry)
        request.time = entry.values
        if request.head and entry.values["ms"]:
            request.batch_by_order, request.was_joined = self._order.end(
                request.head.values["slot"]
            )

    def _take_statistics(self, entry: Entry) -> None:
        before = (
            self._previous.values if self._previous and self._previous.line is STATISTICS else None
        )
        if totals := printed_totals(entry.values, before):
            goes_on = bool(self._held) and extends(self._held[-1].chain, totals)
            request = self._held[-1] if goes_on else self._request_of(entry)
            request.chain[totals.name] = totals

    def _request_of(self, entry: Entry) -> Request:
        """The latest, unless it has already printed that line or a later one."""
        if not self._held or IN_ORDER.index(entry.line) <= IN_ORDER.index(self._held[-1].last_line):
            if len(self._held) >= MOST_HELD:
                self._add(MOST_HELD - NEIGHBOURS, may_be_cut=False)
            head = self._previous if self._previous and self._previous.line is SLOT else None
            self._held.append(request := Request(entry, head, self._slot))
            if head:  # a server's tasks count from 0
                request.starts_run = (
                    head.values["task"] == 0 and self._slot in self._slots_with_tasks
                )
                self._slots_with_tasks.add(self._slot)
        self._held[-1].last_line = entry.line
        return self._held[-1]

    def _add(self, end: int, may_be_cut: bool) -> None:
        held = self._held
        batches = batches_by_time([(request.slot, request.span_s) for request in held])
        chained = [request for request in held if request.chain]
        for at in range(self._added, end):
            request, is_last = held[at], may_be_cut and at == len(held) - 1
            if request.chain:
                after = chained[1].chain if at == 0 and len(chained) > 1 else None
                may_lack_end = may_be_cut and request is chained[-1] and not request.starts_run
                drafted = request.acceptance["drafted"] if request.acceptance else None
                request.starts_run |= self._chains.take(
                    request.chain, request.slot, drafted, after, may_lack_end
                )
            # No line means no draft, but at the end of a log it may have been cut off.
            follows_drafts = at > 0 and held[at - 1].speculates and not request.starts_run
            is_in_doubt = is_last and follows_drafts and not request.speculates
            self._add_one(request, batches[at], is_in_doubt)
        del held[: max(end - NEIGHBOURS, 0)]
        self._added = min(end, NEIGHBOURS)

    def _add_one(
        self, request: Request, by_time: tuple[float, bool] | None, is_in_doubt: bool
    ) -> None:
        batch, was_joined = by_time or (
            self._order.batch(request.batch_by_order),
            request.was_joined,
        )
        window = _window(request, batch, is_in_doubt)
        window.holds_prefill = was_joined
        clocks_s = (entry.prefix.clock_s for entry in (request.first, request.head) if entry)
        window.at_ns = next((clock_s * 1e9 for clock_s in clocks_s if clock_s is not None), None)
        # A server that prints statistics does so for every request.
        if request.chain or window.drafted == 0:
            request.starts_run |= self._has_statistics.to(bool(request.chain))
        run = self.server.add(request.first, window, request.starts_run)
        run.speculates |= request.speculates
        self._chains.keep_in(run, request.slot)

    @staticmethod
    def finish(run: LogRun) -> None:
        run.windows = [window for window in run.windows if window.accepted is not None]
        if not run.facts.get("method") and "spec-type" in run.settings:
            run.facts["method"], run.speculates = run.settings["spec-type"], True
        run.estimated["step_ms"] = FROM_REQUESTS
        run.absent |= dict.fromkeys(("accept_length", "draft"), NO_DRAFTS)
        run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), "it needs an `eval time` line")
        _settle_batches(run)
        if run.state.by_slot:
            add_totals(run)
        elif run.speculates:
            run.estimated |= dict.fromkeys(("counts.drafts", "coverage"), "the printed `mean len`")


def _window(request: Request, batch: float | None, is_in_doubt: bool) -> Window:
    tokens, ms, window = request.time["tokens"], request.time["ms"], Window(running=batch)
    if acceptance := request.acceptance:
        window.drafted, window.accepted = acceptance["drafted"], acceptance["accepted"]
    elif tokens is not None and not is_in_doubt:
        window.drafted = window.accepted = 0
    if tokens is not None:
        window.delivered = tokens - 1  # the first comes from its prompt, and is not in `ms`
        if window.accepted is not None and (steps := tokens - 1 - window.accepted) > 0:
            window.request_steps, window.step_ns = steps, ms * NS_PER_MS / steps or None
            # Both are stored as whole numbers, so the larger one gives the batch more exactly.
            if batch and steps / batch > batch > 1:
                window.steps = steps / batch
    if window.drafted == 0:
        window.drafts = 0
    elif acceptance and window.drafted:
        window.drafts = _drafts(acceptance, window.request_steps)
    return window


def _drafts(acceptance: Values, steps: float | None) -> float | None:
    """The line does not count them, and its length has two decimals."""
    accepted, drafted, length = (acceptance[name] for name in ("accepted", "drafted", "length"))
    if length is None:
        return None
    most: float = min(steps or drafted, drafted)
    if length == 1 or abs(1 + accepted / most - length) <= ROUNDING:
        return most
    return float(round(accepted / (length - 1)))


def _settle_batches(run: LogRun) -> None:
    """Where the lines cannot tell, a request ran alone only if nothing shows a second slot."""
    if run.settings.get("parallel", 1) <= 1 and not run.state.has_several_slots:
        for window in run.windows:
            if window.running is None and window.delivered is not None:
                window.running = 1
    elif timed := [window for window in run.windows if window.step_ns]:
        tokens = sum(window.delivered or 0 for window in timed)
        time_ns = sum((window.step_ns or 0) * (window.request_steps or 0) for window in timed)
        run.absent["step_ms"] = NO_BATCH.format(tokens / time_ns * 1e9)
