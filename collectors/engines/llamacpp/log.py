"""The lines that llama.cpp prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.engines.llamacpp.concurrency import batch_by_order, batch_by_time
from specprof.collectors.engines.llamacpp.options import MAP_K, MAP_K4V, OLD_NAMES, drafter_types
from specprof.collectors.logs.bulk import (
    ROUNDING,
    LineColumns,
    LineValues,
    Mask,
    RowNumbers,
    WindowColumns,
    changes,
    filled,
    only_where,
    previous,
    switches,
)
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import CUT, SHARES, Line, Values, key
from specprof.collectors.logs.runs import MOST_POSITIONS, LogRun, Notes
from specprof.collectors.windows import NS_PER_MS, DrafterCounts, Window
from specprof.redaction import last_part

LOG = EngineLog("llamacpp", "llama.cpp (`eval time`, `statistics`)")
LOG.ignore(Line("prompt eval time ="))

BUILD = Line(
    r"build(?:_info)? : b?(?P<number>\d{1,6})(?: \(|-)(?P<commit>[0-9a-f]{7,12})",
    keywords=("build:", "build_info"),
)
TIMINGS = map(key, ("prompt_ms", "predicted_n", "predicted_ms", "draft_n", "draft_n_accepted"))
DECODED = Line(r"decoded INT tokens in (?P<seconds>NUM) seconds", keywords=(" tokens in ",))
SLOTS = Line(  # where line breaks are lost, the next line's uptime follows at once
    r"initializing slots , n_slots = (?P<slots>INT)(?:\d\.\d\d\.\d{3}|(?![\d.]))",
    keywords=("n_slots",),
)
COMMAND = Line(
    r"llama-server(?:\.exe)?\s{1,9}--?[a-z]",
    r"--spec-type(?:=|\s{1,9})(?P<types>[a-z][\w,-]{0,119})",
    r"\s(?P<has_model>-md|-hfd|--model-draft|--spec-draft-model)\s",
    needs="",
    keywords=("llama-server",),
)


@LOG.start(Line(r"load_model : loading model '(?P<model>[^'\n]{1,8000})'"))
def _start(values: Values, notes: Notes) -> None:
    notes.facts |= {"model": last_part(values["model"]), "ranks": 1, "method": None}


@LOG.setting(BUILD)
def _build(values: Values, notes: Notes) -> None:
    notes.facts["version"] = f"{values['number']} ({values['commit']})"


@LOG.setting(Line(r"adding speculative implementation '(?P<name>[\w-]{1,40})'"))
def _drafter(values: Values, notes: Notes) -> None:
    notes.facts["method"] = ",".join(filter(None, (notes.facts.get("method"), values["name"])))


@LOG.setting(SLOTS)
def _slots(values: Values, notes: Notes) -> None:
    notes.settings["parallel"] = values["slots"]


@LOG.setting(COMMAND)
def _command(values: Values, notes: Notes) -> None:
    """A drafter that never drafts may leave no other trace."""
    options = {"spec-type": values["types"] or ""}
    if values["has_model"]:
        options["spec-draft-model"] = ""
    notes.settings.pop("spec-type", None)
    if types := drafter_types(options):
        notes.settings["spec-type"] = ",".join(types)


def _is_same_stream(earlier: Values, later: Values) -> bool:
    """With `timings_per_token`, each part of a streamed reply has its totals so far."""
    tokens = earlier["predicted_n"], later["predicted_n"]
    if None in tokens or earlier["prompt_ms"] is None:
        return False
    return bool(earlier["prompt_ms"] == later["prompt_ms"] and tokens[0] < tokens[1])


@LOG.summary(*TIMINGS, is_reply=True, goes_on=_is_same_stream)
def _timings(values: Values, notes: Notes) -> Window | None:
    drafted, accepted = values["draft_n"], values["draft_n_accepted"]
    if (drafted is None) != (accepted is None):
        return None
    if values["predicted_n"] is None:
        return Window(drafted=drafted, accepted=accepted) if drafted else None
    return _request(values["predicted_n"], values["predicted_ms"], accepted or 0, drafted or 0)


@LOG.summary(DECODED, *map(key, ("n_draft", "n_predict", "n_drafted", "n_accept")))
def _llama_speculative(values: Values, notes: Notes) -> Window | None:
    tokens, accepted, drafted = values["n_predict"], values["n_accept"], values["n_drafted"]
    if None in (tokens, accepted, drafted):
        return None
    if values["n_draft"]:
        notes.facts["draft_depth"] = int(values["n_draft"])
    return _request(tokens, (values["seconds"] or 0) * 1000, accepted, drafted)


def _request(tokens: float, ms: float | None, accepted: float, drafted: float) -> Window:
    """Its first token comes from its prompt, and that time is not in `ms`."""
    steps = tokens - 1 - accepted
    return Window(
        running=1,
        request_steps=steps if steps > 0 else None,
        drafts=None if drafted else 0,
        drafted=drafted,
        accepted=accepted,
        delivered=tokens - 1,
        step_ns=ms * NS_PER_MS / steps if ms and steps > 0 else None,
    )


# llama-server's lines at the end of each request.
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
LAUNCH = Line(r"launch_slot_? : id (?P<own_slot>INT) \| task", keywords=("launch_slot",))
RELEASE = Line(r"release : id (?P<own_slot>INT) \| task", keywords=("release:",))
MOST_DRAFTERS, MOST_SLOTS, LONGEST_UPTIME_S = 16, 1024, 1e8
COUNTS = ("requests", "calls", "drafts", "drafted", "accepted", "ms")
NO_DRAFTS = "it needs the `statistics` lines, which newer builds print only with `-lv 4`"
FROM_REQUESTS = "each request's own time, and the requests that ran beside it"
NO_BATCH = (
    "the server has several slots, and these lines do not show how many were busy; a request got "
    "{:.1f} tok/s. Give the whole log, with `--log-prefix --log-timestamps`"
)


def _windows(lines: LineColumns) -> WindowColumns:
    """One for each request."""
    lines["name"] = _own_names(lines)
    is_statistics = _is_whole(lines)
    rows = np.flatnonzero((lines["tokens"] >= 0) | lines.are(ACCEPTANCE) | is_statistics)
    # A request prints its lines in the format's order, and each but the last at most once.
    is_first = ~(lines["line"][rows] > previous(lines["line"][rows]))
    is_first &= ~_goes_on(lines, rows)
    firsts, request = rows[is_first], np.cumsum(is_first) - 1

    def by_request(line: Line, *names: str) -> list[LineValues]:
        own, values = lines.are(line)[rows], np.full((len(names), len(firsts)), np.nan)
        values[:, request[own]] = [lines[name][rows[own]] for name in names]
        return list(values)

    tokens, ms = by_request(TIME, "tokens", "ms")
    accepted, drafted, length = by_request(ACCEPTANCE, "accepted", "drafted", "length")
    has_acceptance = by_request(ACCEPTANCE, "place")[0] >= 0
    slot, starts = filled(lines["slot"])[firsts], lines["starts"][firsts]
    task = previous(lines["task"])[firsts]
    starts_run = changes(starts) | ((task == 0) & (previous(task, slot) >= 0))
    own = is_statistics[rows]
    chains = Chains(lines.at(rows[own]), request[own], slot, drafted, starts_run)

    # No line means no draft, but at the end of a log it may have been cut off.
    speculates = has_acceptance | (chains.length > 0)
    has_no_draft = ~has_acceptance & (tokens >= 0)
    has_no_draft[-1:] &= (speculates | starts_run | (previous(speculates.astype(float)) != 1))[-1:]
    accepted, drafted = (np.where(has_no_draft, 0, each) for each in (accepted, drafted))
    # A server that prints statistics does so for every request.
    starts_run |= chains.starts_run | switches(chains.length > 0, has_no_draft)

    # A request's first token comes from its prompt, and its time is not in `ms`.
    steps = only_where(tokens - 1 > accepted, tokens - 1 - accepted)
    uptime_s, time_s = (_of_requests(lines, firsts, name) for name in ("uptime_s", "time_s"))
    batch, was_joined = _batches(lines, firsts, uptime_s, only_where(tokens >= 0, ms))
    values = {
        "at_ns": np.where(np.isnan(time_s), uptime_s, time_s) * 1e9,
        "running": batch,
        # Both are stored as whole numbers, so the larger one gives the batch more exactly.
        "steps": only_where((batch > 1) & (steps / batch > batch), steps / batch),
        "holds_prefill": was_joined,
        "request_steps": steps,
        "drafts": np.where(drafted == 0, 0, _drafts(accepted, drafted, length, steps)),
        "drafted": drafted,
        "accepted": accepted,
        "delivered": tokens - 1,
        "step_ns": only_where(ms > 0, ms * NS_PER_MS / steps),
    }
    return WindowColumns(firsts, values, starts_run, speculates, keep=chains.keep)


def _of_requests(lines: LineColumns, firsts: RowNumbers, name: str) -> LineValues:
    """From each request's first line, or else from the line of its slot just before."""
    own, before = lines[name][firsts], previous(only_where(lines.are(SLOT), lines[name]))[firsts]
    return np.where(np.isnan(own), before, own)


def _batches(
    lines: LineColumns, firsts: RowNumbers, uptime_s: LineValues, ms: LineValues
) -> tuple[LineValues, Mask]:
    """Of each request, and whether another's prompt was read meanwhile."""
    slot, starts = _of_requests(lines, firsts, "slot"), lines["starts"]
    has_head, heads = (slot >= 0) & (ms > 0), firsts - 1
    ends_s = only_where(ms > 0, uptime_s + starts[firsts] * LONGEST_UPTIME_S)
    begins_s = np.fmax(ends_s - ms / 1000, previous(ends_s, slot))  # a slot holds one at a time
    batch, was_joined = batch_by_time(begins_s, ends_s)
    if (own := has_head & np.isnan(batch)).any():
        is_event = lines.are(LAUNCH) | lines.are(RELEASE)
        is_event[heads[has_head]] = True
        slots = np.fmax(lines["slot"], lines["own_slot"])[is_event]
        ends = np.cumsum(is_event)[heads[own]] - 1
        found = batch_by_order(slots, lines.are(LAUNCH)[is_event], starts[is_event], ends)
        batch[own], was_joined[own] = found
    return batch, was_joined


def _drafts(
    accepted: LineValues, drafted: LineValues, length: LineValues, steps: LineValues
) -> LineValues:
    """The line does not count them, and its length has two decimals."""
    most = np.fmin(steps, drafted)
    fits_most = (abs(1 + accepted / most - length) <= ROUNDING) | (length == 1)
    return np.where(fits_most, most, np.round(accepted / (length - 1)))


def _finish(run: LogRun) -> None:
    run.keep_only(run.column("accepted") >= 0)
    if not run.facts.get("method") and "spec-type" in run.settings:
        run.facts["method"], run.speculates = run.settings["spec-type"], True
    run.estimated["step_ms"] = FROM_REQUESTS
    run.absent |= dict.fromkeys(("accept_length", "draft"), NO_DRAFTS)
    run.absent |= dict.fromkeys(("step_ms", "tokens_per_step"), "it needs an `eval time` line")
    _settle_batches(run)
    if run.state and run.state.by_slot:
        _add_totals(run, run.state)
    elif run.speculates:
        run.estimated |= dict.fromkeys(("counts.drafts", "coverage"), "the printed `mean len`")


def _settle_batches(run: LogRun) -> None:
    """Where the lines cannot tell, a request ran alone only if nothing shows a second slot."""
    running, tokens = run.column("running"), run.column("delivered")
    times_ns = run.column("step_ns") * run.column("request_steps")
    if not (run.settings.get("parallel", 1) > 1 or (run.state and run.state.has_several_slots)):
        running[np.isnan(running) & (tokens >= 0)] = 1
    elif (is_timed := times_ns > 0).any():
        rate = tokens[is_timed].sum() / times_ns[is_timed].sum() * 1e9
        run.absent["step_ms"] = NO_BATCH.format(rate)


LOG.bulk([SLOT, TIME, ACCEPTANCE, STATISTICS, LAUNCH, RELEASE], _windows, _finish)


class DrafterTotals(NamedTuple):
    """The COUNTS of one line, with NaN for what is not printed."""

    requests: float
    calls: float
    drafts: float
    drafted: float
    accepted: float
    ms: float
    shares: LineValues


@dataclass
class LatestChains:
    """A run's state."""

    by_slot: dict[int, dict[str, DrafterTotals]] = field(default_factory=dict)  # the latest last
    is_counted_by_slot: bool = False
    has_several_slots: bool = False


def _is_whole(lines: LineColumns) -> Mask:
    return np.asarray(lines["calls"] + lines["drafts"] + lines["drafted"] + lines["accepted"] >= 0)


def _own_names(lines: LineColumns) -> NDArray[Any]:
    """ngram-map-k4v prints the name of ngram-map-k. After that one, it is not called more often."""
    codes, printed = pd.factorize(lines["name"])
    names = np.array([*(name.replace(" ", "") for name in printed), None], object)[codes]
    if not (has_name := names == MAP_K).any():
        return names
    begun, calls, drafts = (
        only_where(has_name & _is_whole(lines), lines[name]) for name in COUNTS[:3]
    )
    is_repeat = (calls == previous(calls)) & (drafts == previous(drafts)) & (drafts > 0)
    is_second = (begun == previous(begun)) & (calls <= previous(calls)) & ~is_repeat
    return np.where(is_second, MAP_K4V, names)


def _goes_on(lines: LineColumns, rows: RowNumbers) -> Mask:
    """Whether each row is one more drafter of the chain in the row before."""
    begun = only_where(lines.are(STATISTICS), np.nan_to_num(lines["requests"]))[rows]
    joins, names = begun == previous(begun), lines["name"][rows].tolist()
    chain: set[str] = set()
    for at in np.flatnonzero(joins).tolist():
        if not joins[at - 1]:
            chain = {names[at - 1]}
        joins[at] = names[at] not in chain and len(chain) < MOST_DRAFTERS
        chain.add(names[at])
    return np.asarray(joins)


class Chains:
    """The statistics that follow each request, which are a line for each drafter.

    `request` is that of each line. The other arrays have a value for each request.
    """

    def __init__(
        self,
        lines: LineColumns,
        request: RowNumbers,
        slot: LineValues,
        drafted: LineValues,
        restarts: Mask,
    ) -> None:
        self._names, self._shares = lines["name"], lines["shares"][:, :MOST_POSITIONS]
        self._slot = np.nan_to_num(slot % MOST_SLOTS, nan=-1)
        self._counts = np.column_stack([lines[name] for name in COUNTS])
        self.length = np.bincount(request, minlength=len(slot))
        self._ends = np.cumsum(self.length)
        self.starts_run, self._is_by_slot = np.zeros((2, len(slot)), bool)
        self._is_whole = self.length > 0
        if len(request):
            self._follow(np.flatnonzero(self.length), drafted, restarts)

    def _follow(self, own: RowNumbers, drafted: LineValues, restarts: Mask) -> None:
        """Compare each chain with the one before, by its first drafter."""
        codes, names = pd.factorize(self._names)
        length, slot, firsts = self.length[own], self._slot[own], (self._ends - self.length)[own]
        counts, first_name = self._counts[firsts], codes[firsts].astype(float)

        def fell(among: LineValues | None) -> Mask:
            return np.asarray(np.any([x < previous(x, among) for x in counts.T[:-1]], axis=0))

        is_other = changes(first_name)
        is_older = np.array(["-" not in name for name in names])[codes[firsts]]
        is_other_slot = is_older & changes(slot)
        all_drafted = np.add.reduceat(self._counts[:, COUNTS.index("drafted")], firsts)
        is_slots_first = (counts[:, 0] == 1) | ((all_drafted == drafted[own]) & (all_drafted > 0))
        is_back = fell(None) & ~is_other_slot
        # At a restart every slot's counts fall, and only the first to do so starts a run.
        has_slot_fallen = is_older & fell(slot)
        falls = np.cumsum(has_slot_fallen | is_other | restarts[own]).astype(float)
        starts_run = is_other | is_back | (has_slot_fallen & (falls == previous(falls, slot) + 1))

        # A paste may begin or end in the middle of a chain.
        is_cut = np.zeros(len(own), bool)
        if len(own) > 1:
            last_name = codes[firsts + length - 1]
            is_cut[0] = own[0] == 0 and length[0] < length[1] and last_name[0] == last_name[1]
            is_cut[-1] = length[-1] < length[-2] and not (starts_run[-1] or restarts[own[-1]])
            starts_run[1] &= not is_cut[0]
        chain = np.where(is_cut, np.nan, np.add.reduceat(2.0**codes, firsts))
        starts_run |= changes(chain)

        self.starts_run[own], self._is_whole[own] = starts_run, ~is_cut
        is_by_slot = is_other_slot & (fell(None) | is_slots_first)
        self._is_by_slot[own] = is_by_slot & ~(starts_run | restarts[own])

    def keep(self, run: LogRun, requests: slice) -> None:
        """Give the run the latest chain of each slot."""
        latest = run.state = run.state or LatestChains()
        latest.is_counted_by_slot |= bool(self._is_by_slot[requests].any())
        latest.has_several_slots |= bool((self._slot[requests] > 0).any())
        own = np.flatnonzero(self._is_whole[requests])[::-1] + requests.start
        names, counts, shares = self._names, self._counts, self._shares
        for at in np.sort(own[np.unique(self._slot[own], return_index=True)[1]]):
            latest.by_slot.pop(slot := int(self._slot[at]), None)
            latest.by_slot[slot] = {
                _name(names[row]): DrafterTotals._make(
                    [*counts[row], shares[row][shares[row] >= 0]]
                )
                for row in range(self._ends[at] - self.length[at], self._ends[at])
            }


def _add_totals(run: LogRun, latest: LatestChains) -> None:
    chains = list(latest.by_slot.values())
    chains = chains if latest.is_counted_by_slot else chains[-1:]
    names = list(chains[-1])
    by_drafter = [[chain[name] for chain in chains if name in chain] for name in names]
    run.drafters = [_added(at, slots) for at, slots in enumerate(by_drafter)]
    *_, drafts, drafted, accepted = zip(*run.drafters, strict=True)
    total = Window(is_total=True, drafts=sum(drafts), drafted=sum(drafted), accepted=sum(accepted))
    calls = max(each.calls for each in run.drafters)  # one in each step, for all slots at once
    seen_steps = _steps_of_all(run, sum(accepted), sum(each.requests for each in by_drafter[0]))
    if not seen_steps:
        origin = "the drafter's calls, of which a step has one however many slots are busy"
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        run.estimated |= dict.fromkeys(keys, origin)
        run.add_notice("the counts run from the server's start, beyond what the log shows")
    times_ns = [each.draft_ns for each in run.drafters if each.draft_ns is not None]
    total.draft_ns = sum(times_ns) / calls if calls and len(times_ns) == len(names) else None
    total.request_steps = max(seen_steps, calls, sum(drafts))
    run.add(total)
    run.facts |= {"drafters": names, "method": ",".join(names)}
    run.absent["draft"] = "this build's `statistics` lines have no times"
    _add_positions(run, [each for slots in by_drafter for each in slots])


def _steps_of_all(run: LogRun, accepted: int, begun: float) -> float:
    """Zero unless the log has every request that the totals count."""
    seen, seen_accepted, tokens = (
        run.column(name).sum() for name in ("merged", "accepted", "delivered")
    )
    has_all = seen_accepted == accepted and not seen < begun and tokens > 0
    return float(np.nansum(run.column("request_steps"))) if has_all else 0


def _name(printed: str) -> str:
    name = printed.replace("_", "-")
    return OLD_NAMES.get(name, name)


def _added(position: int, slots: list[DrafterTotals]) -> DrafterCounts:
    *counts, ms = map(sum, list(zip(*slots, strict=True))[1:-1])
    calls, drafts, drafted, accepted = map(round, counts)
    draft_ns = round(ms * NS_PER_MS) if ms >= 0 else None
    return DrafterCounts(position, calls, draft_ns, drafts, drafted, accepted)


def _add_positions(run: LogRun, drafters: list[DrafterTotals]) -> None:
    """Each list stops at the deepest position that was ever accepted."""
    if all(len(each.shares) or not each.accepted for each in drafters):
        for each in drafters:
            run.add_positions(each.shares * each.drafts, each.drafts)
