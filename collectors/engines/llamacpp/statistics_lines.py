"""llama-server's `statistics` lines: the running totals of each drafter in its chain.

Older builds keep them for each slot. Those builds have no hyphen in a drafter's name.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.engines.llamacpp.options import MAP_K, MAP_K4V, OLD_NAMES
from specprof.collectors.logs.bulk import (
    Column,
    LineColumns,
    Mask,
    RowNumbers,
    differs,
    only_where,
    previous,
)
from specprof.collectors.logs.patterns import CUT, SHARES, Line
from specprof.collectors.logs.runs import MOST_POSITIONS, LogRun
from specprof.collectors.windows import NS_PER_MS, DrafterCounts, Window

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
MOST_DRAFTERS, MOST_SLOTS = 16, 1024
COUNTS = ("requests", "calls", "drafts", "drafted", "accepted", "ms")


class DrafterTotals(NamedTuple):
    """The COUNTS of one line, with NaN for what is not printed."""

    requests: float
    calls: float
    drafts: float
    drafted: float
    accepted: float
    ms: float
    shares: Column


@dataclass
class LatestChains:
    """A run's state."""

    by_slot: dict[int, dict[str, DrafterTotals]] = field(default_factory=dict)  # the latest last
    is_counted_by_slot: bool = False


def is_whole(lines: LineColumns) -> Mask:
    return np.asarray(lines["calls"] + lines["drafts"] + lines["drafted"] + lines["accepted"] >= 0)


def own_names(lines: LineColumns) -> NDArray[Any]:
    """ngram-map-k4v prints the name of ngram-map-k. After that one, it is not called more often."""
    codes, printed = pd.factorize(lines["name"])
    names = np.array([*(name.replace(" ", "") for name in printed), None], object)[codes]
    if not (has_name := names == MAP_K).any():
        return names
    begun, calls, drafts = (
        only_where(has_name & is_whole(lines), lines[name]) for name in COUNTS[:3]
    )
    is_repeat = (calls == previous(calls)) & (drafts == previous(drafts)) & (drafts > 0)
    is_second = (begun == previous(begun)) & (calls <= previous(calls)) & ~is_repeat
    return np.where(is_second, MAP_K4V, names)


def goes_on(lines: LineColumns, rows: RowNumbers) -> Mask:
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
        self, lines: LineColumns, request: RowNumbers, slot: Column, drafted: Column, restarts: Mask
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

    def _follow(self, own: RowNumbers, drafted: Column, restarts: Mask) -> None:
        """Compare each chain with the one before, by its first drafter."""
        codes, names = pd.factorize(self._names)
        length, slot, firsts = self.length[own], self._slot[own], (self._ends - self.length)[own]
        counts, first_name = self._counts[firsts], codes[firsts].astype(float)

        def fell(among: Column | None) -> Mask:
            return np.asarray(np.any([x < previous(x, among) for x in counts.T[:-1]], axis=0))

        is_other = differs(first_name, previous(first_name))
        is_older = np.array(["-" not in name for name in names])[codes[firsts]]
        is_other_slot = is_older & differs(slot, previous(slot))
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
        starts_run |= differs(chain, previous(chain))

        self.starts_run[own], self._is_whole[own] = starts_run, ~is_cut
        is_by_slot = is_other_slot & (fell(None) | is_slots_first)
        self._is_by_slot[own] = is_by_slot & ~(starts_run | restarts[own])

    def keep(self, run: LogRun, requests: slice) -> None:
        """Give the run the latest chain of each slot."""
        latest = run.state = run.state or LatestChains()
        latest.is_counted_by_slot |= bool(self._is_by_slot[requests].any())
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


def add_totals(run: LogRun, latest: LatestChains) -> None:
    chains = list(latest.by_slot.values())
    chains = chains if latest.is_counted_by_slot else chains[-1:]
    names = list(chains[-1])
    by_drafter = [[chain[name] for chain in chains if name in chain] for name in names]
    run.drafters = [_added(at, slots) for at, slots in enumerate(by_drafter)]
    drafts, drafted, accepted = (
        sum(getattr(each, name) for each in run.drafters)
        for name in ("drafts", "drafted", "accepted")
    )
    calls = max(each.calls for each in run.drafters)  # one in each step, for all slots at once
    seen_steps = _steps_of_all(run, accepted, sum(each.requests for each in by_drafter[0]))
    if not seen_steps:
        origin = "the drafter's calls, of which a step has one however many slots are busy"
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        run.estimated |= dict.fromkeys(keys, origin)
        run.add_notice("the counts run from the server's start, beyond what the log shows")
    times_ns = [each.draft_ns for each in run.drafters if each.draft_ns is not None]
    draft_ns = sum(times_ns) / calls if calls and len(times_ns) == len(names) else None
    total = Window(is_total=True, request_steps=max(seen_steps, calls, drafts), draft_ns=draft_ns)
    total.drafts, total.drafted, total.accepted = drafts, drafted, accepted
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
