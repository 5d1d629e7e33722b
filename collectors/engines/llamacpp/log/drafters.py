"""llama-server's `statistics`: after each request, a line of running totals for each drafter."""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import lt
from typing import NamedTuple

from specprof.collectors.engines.llamacpp.options import MAP_K, MAP_K4V, OLD_NAMES
from specprof.collectors.logs.load import Changes
from specprof.collectors.logs.patterns import Values, numbers_in
from specprof.collectors.logs.runs import LogRun
from specprof.collectors.windows import NS_PER_MS, DrafterCounts, Window

MOST_DRAFTERS, MOST_SLOTS = 16, 1024


class Totals(NamedTuple):
    name: str  # as it is printed
    requests: int | None
    calls: int
    drafts: int
    drafted: int
    accepted: int
    ms: float | None
    shares: str | None

    def fell_since(self, earlier: Totals | None) -> bool:
        return earlier is not None and any(map(lt, self._counts, earlier._counts))

    @property
    def _counts(self) -> tuple[int, ...]:
        return self.requests or 0, self.calls, self.drafts, self.drafted, self.accepted


Chain = dict[str, Totals]  # by name, in the order in which the drafters are asked


@dataclass
class LatestChains:
    """A run's state."""

    by_slot: dict[int | None, Chain] = field(default_factory=dict)  # the latest last
    is_counted_by_slot: bool = False
    has_several_slots: bool = False


def printed_totals(line: Values, line_before: Values | None) -> Totals | None:
    """None unless the line is whole."""
    counts = [line[name] for name in ("calls", "drafts", "drafted", "accepted")]
    if None in counts:
        return None
    name = line["name"].replace(" ", "")
    if name == MAP_K and line_before and _is_second_map(line, line_before):
        name = MAP_K4V
    return Totals._make((name, line["requests"], *counts, line["ms"], line["shares"]))


def _is_second_map(line: Values, before: Values) -> bool:
    """ngram-map-k4v prints the name of ngram-map-k. After that one, it is not called more often."""
    if before["name"] != line["name"] or line["requests"] is None or before["calls"] is None:
        return False
    is_repeat = line["drafts"] and all(line[name] == before[name] for name in ("calls", "drafts"))
    return (
        line["requests"] == before["requests"]
        and line["calls"] <= before["calls"]
        and not is_repeat
    )


def extends(chain: Chain, totals: Totals) -> bool:
    """Whether it is one more drafter of that chain."""
    if not 0 < len(chain) < MOST_DRAFTERS or totals.name in chain:
        return False
    return (totals.requests or 0) == (_first(chain).requests or 0)


class Chains:
    """Compares each chain with the one before, by its first drafter."""

    def __init__(self) -> None:
        self._last: Chain = {}
        self._last_slot: int | None = None
        self._by_slot: dict[int | None, Totals] = {}  # since the run began
        self._names = Changes()
        self._to_keep: tuple[Chain, bool] | None = None  # and whether it shows counts by slot

    def take(
        self,
        chain: Chain,
        slot: int | None,
        drafted: int | None,
        after: Chain | None,
        may_lack_end: bool,
    ) -> bool:
        """Whether it starts a run. `drafted` is its request's. Only a text's first gets `after`."""
        if after and len(chain) < len(after) and list(chain)[-1] == list(after)[-1]:
            return False  # a paste may begin in the middle of a chain
        first, before = _first(chain), _first(self._last) if self._last else None
        # Older builds, which have no hyphen in a drafter's name, keep the totals for each slot.
        is_older = "-" not in first.name
        is_other_slot = is_older and before is not None and slot != self._last_slot
        has_fallen = first.fell_since(before)
        starts_run = (
            (before is not None and first.name != before.name)
            or (has_fallen and not is_other_slot)
            or (is_older and first.fell_since(self._by_slot.get(slot)))
        )
        if may_lack_end and len(chain) < len(self._last) and not starts_run:
            return False
        if starts_run := self._names.to(set(chain)) or starts_run:
            self._by_slot.clear()  # at a restart every slot's counts fall, and one run starts
        all_drafted = sum(totals.drafted for totals in chain.values())
        is_slots_first = first.requests == 1 or 0 < all_drafted == drafted
        self._to_keep = chain, is_other_slot and (has_fallen or is_slots_first) and not starts_run
        self._last, self._last_slot, self._by_slot[slot and slot % MOST_SLOTS] = chain, slot, first
        return starts_run

    def keep_in(self, run: LogRun, slot: int | None) -> None:
        """For each request, after its chain was taken, if it has one."""
        latest = run.state = run.state or LatestChains()
        latest.has_several_slots |= bool(slot)
        if self._to_keep:
            (chain, is_by_slot), self._to_keep = self._to_keep, None
            latest.is_counted_by_slot |= is_by_slot
            latest.by_slot.pop(slot := slot and slot % MOST_SLOTS, None)
            latest.by_slot[slot] = chain


def add_totals(run: LogRun) -> None:
    """One more window, with the counts of the whole run."""
    chains: list[Chain] = list(run.state.by_slot.values())
    chains = chains if run.state.is_counted_by_slot else chains[-1:]
    by_drafter = [[chain[name] for chain in chains if name in chain] for name in chains[-1]]
    drafters = [_added(at, slots) for at, slots in enumerate(by_drafter)]
    drafts, drafted, accepted = map(sum, zip(*(each[3:] for each in drafters), strict=True))
    total = Window(
        is_total=True, drafts=drafts, drafted=drafted, accepted=accepted, drafters=drafters
    )
    calls = max(each.calls for each in drafters)  # one in each step, for all slots at once
    seen_steps = _steps_of_all(run, accepted, sum(each.requests or 0 for each in by_drafter[0]))
    if not seen_steps:
        origin = "the drafter's calls, of which a step has one however many slots are busy"
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        run.estimated |= dict.fromkeys(keys, origin)
        run.add_notice("the counts run from the server's start, beyond what the log shows")
    times_ns = [each.draft_ns for each in drafters if each.draft_ns is not None]
    total.draft_ns = sum(times_ns) / calls if calls and len(times_ns) == len(drafters) else None
    total.request_steps = max(seen_steps, calls, drafts)
    run.add(total)
    names = [OLD_NAMES.get(name, name) for name in (n.replace("_", "-") for n in chains[-1])]
    run.facts |= {"drafters": names, "method": ",".join(names)}
    run.absent["draft"] = "this build's `statistics` lines have no times"
    # Each list stops at the deepest position that was ever accepted.
    every = [each for slots in by_drafter for each in slots]
    if all(each.shares or not each.accepted for each in every):
        for each in every:
            run.add_positions(numbers_in(each.shares), each.drafts)


def _steps_of_all(run: LogRun, accepted: int, begun: int) -> float:
    """Zero unless the log has every request that the totals count."""
    windows = run.windows
    has_all = (
        sum(window.accepted or 0 for window in windows) == accepted
        and sum(window.merged for window in windows) >= begun
        and all(window.delivered is not None for window in windows)
    )
    return sum(window.request_steps or 0 for window in windows) if has_all else 0


def _added(position: int, slots: list[Totals]) -> DrafterCounts:
    times_ms = [each.ms for each in slots if each.ms is not None]
    return DrafterCounts(
        position,
        calls=sum(each.calls for each in slots),
        draft_ns=round(sum(times_ms) * NS_PER_MS) if len(times_ms) == len(slots) else None,
        drafts=sum(each.drafts for each in slots),
        drafted=sum(each.drafted for each in slots),
        accepted=sum(each.accepted for each in slots),
    )


def _first(chain: Chain) -> Totals:
    return next(iter(chain.values()))
