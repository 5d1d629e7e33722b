"""llama-server's `statistics` lines: the running totals of each drafter in its chain.

Older builds keep them for each slot. Those builds have no hyphen in a drafter's name.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.engines.llamacpp.options import OLD_NAMES
from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.merging import AT, Table
from specprof.collectors.logs.periodic import Mask, differs, previous
from specprof.collectors.logs.runs import Run, Statistics
from specprof.collectors.logs.shape import Column, shares_of
from specprof.collectors.windows import DrafterCounts, Window

NS_PER_MS = 1e6
MOST_DRAFTERS, MOST_SLOTS = 16, 1024
COUNTS = ("requests", "calls", "drafts", "drafted", "accepted", "ms")


def is_whole(lines: pd.DataFrame) -> Mask:
    counts = sum(lines[name].to_numpy() for name in COUNTS[1:-1])
    return np.asarray((lines["kind"].to_numpy() == Kind.LLAMA_STATISTICS) & (counts >= 0))


def with_own_names(lines: pd.DataFrame) -> pd.DataFrame:
    """ngram-map-k4v prints the name of ngram-map-k. After that one, it is not called more often."""
    has_name = lines["name"].to_numpy() == "ngram-map-k"
    if not has_name.any():
        return lines
    begun, calls, drafts = (
        np.where(has_name & is_whole(lines), lines[name].to_numpy(), np.nan)
        for name in ("requests", "calls", "drafts")
    )
    is_repeat = (calls == previous(calls)) & (drafts == previous(drafts)) & (drafts > 0)
    is_second = (begun == previous(begun)) & (calls <= previous(calls)) & ~is_repeat
    return lines.assign(name=np.where(is_second, "ngram-map-k4v", lines["name"].to_numpy()))


def goes_on(lines: pd.DataFrame, rows: NDArray[np.intp]) -> Mask:
    """Whether each row is one more drafter of the chain in the row before."""
    is_statistics = lines["kind"].to_numpy()[rows] == Kind.LLAMA_STATISTICS
    begun = np.where(is_statistics, np.nan_to_num(lines["requests"].to_numpy()[rows]), np.nan)
    joins, names = begun == previous(begun), lines["name"].to_numpy()[rows].tolist()
    chain: set[str] = set()
    for at in np.flatnonzero(joins).tolist():
        if not joins[at - 1]:
            chain = {names[at - 1]}
        joins[at] = names[at] not in chain and len(chain) < MOST_DRAFTERS
        chain.add(names[at])
    return np.asarray(joins)


class Chains:
    """`request` is that of each line. The other arrays have a value for each request."""

    def __init__(
        self,
        lines: pd.DataFrame,
        request: NDArray[np.intp],
        slot: Column,
        drafted: Column,
        restarts: Mask,
    ) -> None:
        self._names, self._shares = lines["name"].to_numpy(), shares_of(lines)
        self._slot = np.nan_to_num(slot % MOST_SLOTS, nan=-1)
        self._counts = np.column_stack([lines[name].to_numpy() for name in COUNTS])
        self.length = np.bincount(request, minlength=len(slot))
        self._ends = np.cumsum(self.length)
        self.starts_run, self._is_by_slot = np.zeros((2, len(slot)), bool)
        self._is_whole = self.length > 0
        if len(request):
            self._follow(np.flatnonzero(self.length), drafted, restarts)

    def _follow(self, own: NDArray[np.intp], drafted: Column, restarts: Mask) -> None:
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

    def keep(self, run: Run, requests: slice) -> None:
        """Give the run the latest chain of each slot."""
        run.counts_by_slot |= bool(self._is_by_slot[requests].any())
        own = np.flatnonzero(self._is_whole[requests])[::-1] + requests.start
        if not len(own):
            return
        names, counts, shares = self._names, self._counts, self._shares
        for at in np.sort(own[np.unique(self._slot[own], return_index=True)[1]]):
            run.chains.pop(slot := int(self._slot[at]), None)  # so that the latest comes last
            run.chains[slot] = {
                _name(names[row]): Statistics._make([*counts[row], shares[row].tolist()])
                for row in range(self._ends[at] - self.length[at], self._ends[at])
            }


def add_totals(run: Run, requests: Table) -> None:
    chains = list(run.chains.values())[0 if run.counts_by_slot else -1 :]
    names = list(chains[-1])
    by_drafter = [[chain[name] for chain in chains if name in chain] for name in names]
    run.drafters = [_added(at, slots) for at, slots in enumerate(by_drafter)]
    drafts, drafted, accepted = (
        sum(getattr(each, name) for each in run.drafters)
        for name in ("drafts", "drafted", "accepted")
    )
    calls = max(each.calls for each in run.drafters)  # one in each step, for all slots at once
    seen_steps = _steps_of_all(requests, accepted, sum(each.requests for each in by_drafter[0]))
    if not seen_steps:
        origin = "the drafter's calls, of which a step has one however many slots are busy"
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        run.estimated |= dict.fromkeys(keys, origin)
        run.notices["the counts run from the server's start, beyond what the log shows"] = None
    times_ns = [each.draft_ns for each in run.drafters if each.draft_ns is not None]
    draft_ns = sum(times_ns) / calls if calls and len(times_ns) == len(names) else None
    total = Window(is_total=True, request_steps=max(seen_steps, calls, drafts), draft_ns=draft_ns)
    total.drafts, total.drafted, total.accepted = drafts, drafted, accepted
    run.add(total)
    run.facts |= {"drafters": names, "method": ",".join(names)}
    run.absent["draft"] = "this build's `statistics` lines have no times"
    _add_positions(run, [each for slots in by_drafter for each in slots])


def _steps_of_all(requests: Table, accepted: int, begun: float) -> float:
    """Zero unless the log has every request that the totals count."""
    seen, seen_accepted, tokens = (
        requests[:, AT[name]].sum() for name in ("merged", "accepted", "delivered")
    )
    has_all = seen_accepted == accepted and not seen < begun and tokens > 0
    return float(np.nansum(requests[:, AT["request_steps"]])) if has_all else 0


def _name(printed: str) -> str:
    name = printed.replace("_", "-")
    return OLD_NAMES.get(name, name)


def _added(position: int, slots: list[Statistics]) -> DrafterCounts:
    *counts, ms = map(sum, list(zip(*slots, strict=True))[1:-1])
    calls, drafts, drafted, accepted = map(round, counts)
    draft_ns = round(ms * NS_PER_MS) if ms >= 0 else None
    return DrafterCounts(position, calls, draft_ns, drafts, drafted, accepted)


def _add_positions(run: Run, drafters: list[Statistics]) -> None:
    """Each list stops at the deepest position that was ever accepted."""
    shares = [np.array([share for share in each.shares if share >= 0]) for each in drafters]
    if all(len(own) or not each.accepted for each, own in zip(drafters, shares, strict=True)):
        for each, own in zip(drafters, shares, strict=True):
            run.add_positions(own * each.drafts, each.drafts)
