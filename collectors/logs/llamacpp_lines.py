"""llama-server's lines at the end of each request: its own, and each drafter's running totals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from specprof.collectors.llamacpp.drafters import OLD_NAMES
from specprof.collectors.logs.kinds import Kind
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.single import Line, Reader, numbers_in
from specprof.collectors.windows import DrafterCounts, Window

NS_PER_MS = 1e6
MOST_DRAFTERS, MOST_SLOTS = 16, 1024
NO_DRAFTS = "it needs the `statistics` lines, which newer builds print only with `-lv 4`"
ONE_AT_A_TIME = "each request's own time, as if it ran alone; other slots' work lengthens it"


class Statistics(NamedTuple):
    requests: int | None
    calls: int
    drafts: int
    drafted: int
    accepted: int
    draft_ms: float | None
    shares: str | None


Chain = dict[str, Statistics]  # by drafter, in the order in which they are asked


def request_window(tokens: float, ms: float | None, accepted: float, drafted: float) -> Window:
    """A request's first token comes from its prompt, and its time is not in `ms`."""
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


class LlamaReader(Reader):
    engine = "llamacpp"

    def __init__(self, runs: Runs, origin: float) -> None:
        super().__init__(runs, origin)
        self._request: list[Line] = []
        self._chain: Chain = {}
        self._slot: int | None = None
        self._reset()

    def _reset(self) -> None:
        self._chains: dict[int | None, Chain] = {}  # the latest of each slot
        self._latest: Chain = {}
        self._counts_by_slot = False  # as older builds do
        self._request_steps = self._accepted = self._requests = 0.0

    def take(self, line: Line) -> None:
        last = self._request[-1].kind if self._request else None
        if last is not None and (line.kind < last or (line.kind == last and not self._joins(line))):
            self._end_request()
        if line.kind == Kind.LLAMA_STATISTICS:
            self._add_statistics(line)
        self._request.append(line)

    def end_run(self) -> None:
        self._end_request()
        self._finish_run()

    def _joins(self, line: Line) -> bool:
        """Whether it is one more drafter of the same chain."""
        is_alike = ("requests" in line.values) == ("requests" in self._request[-1].values)
        is_new = line.kind == Kind.LLAMA_STATISTICS and _name(line) not in self._chain
        return is_new and is_alike and len(self._request) < MOST_DRAFTERS

    def _add_statistics(self, line: Line) -> None:
        values = line.values
        if values.keys() >= {"calls", "drafts", "drafted", "accepted"}:
            self._chain[_name(line)] = Statistics(
                line.integer("requests"),
                int(values["calls"]),
                int(values["drafts"]),
                int(values["drafted"]),
                int(values["accepted"]),
                line.number("draft_ms"),
                values.get("shares"),
            )

    def _end_request(self) -> None:
        lines, chain = {line.kind: line for line in self._request}, self._chain
        self._request, self._chain = [], {}
        window = _window(lines.get(Kind.LLAMA_EVAL), lines.get(Kind.LLAMA_ACCEPTANCE))
        if window is None and not chain:
            return
        slot = lines[Kind.LLAMA_SLOT].integer("slot") if Kind.LLAMA_SLOT in lines else None
        if chain:
            self._follow(chain, None if slot is None else slot % MOST_SLOTS, window)
        run = self._current(next(iter(lines.values())))
        run.speculates |= bool(chain or (window and window.drafted))
        if window is not None:
            run.add(window)
            self._requests += 1
            self._request_steps += window.request_steps or 0
            self._accepted += window.accepted or 0

    def _follow(self, chain: Chain, slot: int | None, request: Window | None) -> None:
        own, latest = self._chains.get(slot), self._latest
        is_other = latest and list(chain)[: len(latest)] != list(latest)[: len(chain)]
        was_plain = self.run is not None and not self.run.speculates and _requests(chain) == 1
        if is_other or was_plain or (own and _fell(own, chain)):
            self._finish_run()
        elif latest and own is None:
            drafted = sum(each.drafted for each in chain.values())
            is_first = _requests(chain) == 1 or bool(request and 0 < drafted == request.drafted)
            self._counts_by_slot |= is_first or _fell(latest, chain)
        if len(chain) >= len(self._latest):  # or else the log was cut
            self._chains[slot] = self._latest = chain

    def _finish_run(self) -> None:
        if (run := self.run) is not None:
            run.estimated["step_ms"] = ONE_AT_A_TIME
            run.absent |= dict.fromkeys(("accept_length", "draft"), NO_DRAFTS)
            run.absent |= dict.fromkeys(
                ("step_ms", "tokens_per_step"), "it needs an `eval time` line"
            )
            if self._latest:
                chains = self._chains.values() if self._counts_by_slot else [self._latest]
                self._add_totals(
                    run, [[chain[n] for chain in chains if n in chain] for n in self._latest]
                )
        self._reset()
        self.run = None

    def _add_totals(self, run: Run, by_drafter: list[list[Statistics]]) -> None:
        run.drafters = [_added(at, slots) for at, slots in enumerate(by_drafter)]
        drafts, drafted, accepted = (
            sum(getattr(each, name) for each in run.drafters)
            for name in ("drafts", "drafted", "accepted")
        )
        calls = max(each.calls for each in run.drafters)  # one in each step, for all slots at once
        requests = sum(each.requests or 0 for each in by_drafter[0])
        has_every_request = self._accepted == accepted and self._requests >= max(requests, 1)
        request_steps = max(self._request_steps if has_every_request else 0, calls, drafts)
        if not (has_every_request and self._request_steps):
            origin = "the drafter's calls, of which a step has one however many slots are busy"
            keys = ("counts.request_steps", "tokens_per_step", "coverage")
            run.estimated |= dict.fromkeys(keys, origin)
            run.notices["the counts run from the server's start, beyond what the log shows"] = None
        times_ns = [each.draft_ns for each in run.drafters if each.draft_ns is not None]
        draft_ns = sum(times_ns) / calls if calls and len(times_ns) == len(by_drafter) else None
        total = Window(is_total=True, request_steps=request_steps, draft_ns=draft_ns)
        total.drafts, total.drafted, total.accepted = drafts, drafted, accepted
        run.add(total)
        run.facts |= {"drafters": list(self._latest), "method": ",".join(self._latest)}
        run.absent["draft"] = "this build's `statistics` lines have no times"
        _add_positions(run, [each for slots in by_drafter for each in slots])


def _name(line: Line) -> str:
    name = "".join(line.values["name"].split()).replace("_", "-")
    return OLD_NAMES.get(name, name)


def _requests(chain: Chain) -> int | None:
    return next(iter(chain.values())).requests


def _fell(before: Chain, after: Chain) -> bool:
    return any(
        new.calls < old.calls
        or new.drafted < old.drafted
        or (new.requests or 0) < (old.requests or 0)
        for old, new in zip(before.values(), after.values(), strict=False)
    )


def _window(timing: Line | None, acceptance: Line | None) -> Window | None:
    accepted = drafted = 0
    if acceptance is not None:
        if "drafted" not in acceptance.values:
            return None  # it was cut
        accepted, drafted = int(acceptance.values["accepted"]), int(acceptance.values["drafted"])
    if timing is not None and "tokens" in timing.values and "runs" not in timing.values:
        window = request_window(
            int(timing.values["tokens"]), timing.number("ms"), accepted, drafted
        )
        window.at_ns = timing.at_ns
    elif drafted:
        window = Window(accepted=accepted, drafted=drafted)
    else:
        return None
    if acceptance is not None and (length := acceptance.number("length") or 0) > 1:
        window.drafts = round(accepted / (length - 1))
    return window


def _added(position: int, slots: list[Statistics]) -> DrafterCounts:
    calls, drafts, drafted, accepted = map(sum, list(zip(*slots, strict=True))[1:5])
    times_ms = [each.draft_ms for each in slots if each.draft_ms is not None]
    draft_ns = round(sum(times_ms) * NS_PER_MS) if times_ms else None
    return DrafterCounts(position, calls, draft_ns, drafts, drafted, accepted)


def _add_positions(run: Run, drafters: list[Statistics]) -> None:
    """Each list stops at the deepest position that was ever accepted."""
    drafting = [each for each in drafters if each.drafts]
    if drafting and all(each.shares is not None for each in drafting):
        shares = [numbers_in(each.shares or "") for each in drafting]
        reached = np.zeros(max(map(len, shares)))
        for each, own in zip(drafting, shares, strict=True):
            reached[: len(own)] += np.array(own) * each.drafts
        run.add_positions(reached, sum(each.drafts for each in drafting))
