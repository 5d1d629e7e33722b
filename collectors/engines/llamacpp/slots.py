"""llama.cpp's /slots, which shows the tokens of requests that have not ended yet."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from specprof.collectors.endpoints.counters import NS_PER_S, Totals, ratio
from specprof.collectors.endpoints.replies import entries, member, number, text
from specprof.collectors.windows import Window

DEFAULT_PROMPT_BATCH = 2048  # the server does not tell its --batch-size
MOST_REQUESTS = 40  # in one sample, after which the collector rests for a second
LONGEST_SAMPLE_S = 1.5
LEAST_CHANGES = 3  # the first only marks where a step begins
SHORTEST_PAUSE_S = 0.002
CLEAR_MARGIN = 3  # a step counts if it took this many times as long as we were not looking


class Slot(NamedTuple):
    task: float
    is_busy: bool
    tokens: float  # of its last request, until the next one's prompt has been read


def slots_in(listed: list[dict[str, Any]]) -> dict[int, Slot]:
    """Those that have had a request."""
    slots = {}
    for at, slot in enumerate(listed):
        progress = slot.get("next_token")
        tokens = number(next(iter(entries(progress)), progress), "n_decoded")
        if (task := number(slot, "id_task")) is not None and tokens is not None:
            slots[at] = Slot(task, slot.get("is_processing") is True, tokens)
    return slots


def drafters_in(listed: list[dict[str, Any]]) -> list[str]:
    """Named as by `--spec-type`. They show once a slot has had a request."""
    for params in (member(slot, "params") for slot in listed):
        named = text(params, "speculative.types") or text(params, "speculative.type") or ""
        names = [name for name in named.replace("_", "-").split(",") if name not in ("", "none")]
        if names:
            return list(dict.fromkeys(names))
    return []


class Ledger:
    """Counts tokens and requests as they come, where /metrics waits for each request's end."""

    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self._slots: dict[int, Slot] = {}
        self._counted: dict[int, float] = {}  # tokens of each slot's request
        self._metrics: dict[str, float] = {}
        self._at_s = 0.0

    def add(self, slots: dict[int, Slot], metrics: dict[str, float], at_s: float) -> None:
        """Both are of the same moment."""
        change = {key: value - self._metrics.get(key, 0) for key, value in metrics.items()}
        prompt_tokens = change.get("prompt_tokens", 0)
        counted, seen, began, ended, went_on = {}, 0.0, 0, 0, False
        for at, slot in slots.items():
            before, earlier = self._slots.get(at), self._counted.get(at, 0)
            is_same = before is not None and before.task == slot.task
            was_generating = bool(before and before.is_busy and earlier)
            known = earlier if is_same else 0
            has_moved = before is None or before.tokens != slot.tokens
            is_fresh = not slot.is_busy or (has_moved and (is_same or prompt_tokens > 0))
            counted[at] = slot.tokens if is_fresh else known
            seen += max(counted[at] - known, 0)
            begins = bool(counted[at] and not known)
            began += begins
            ended += was_generating and not is_same
            ended += not slot.is_busy and (begins or (was_generating and is_same))
            went_on |= was_generating and is_same and slot.is_busy
        # The slots miss a request that came and went, and /metrics one that was cancelled.
        unended = _unended(slots, counted) - _unended(self._slots, self._counted)
        prompt_batches = 0
        if prompt_tokens > DEFAULT_PROMPT_BATCH:
            prompt_batches = max(math.ceil(prompt_tokens / DEFAULT_PROMPT_BATCH) - began, 0)
        news = {
            "tokens": max(seen, change.get("ended_tokens", 0) + unended),
            "requests": began,
            "ended_requests": ended,
            "prompt_batches": prompt_batches,
        }
        if went_on:  # so the server was never idle
            is_reading = any(slot.is_busy and not counted[at] for at, slot in slots.items())
            news["timed_s"], news["timed_steps"] = at_s - self._at_s, change.get("batches", 0)
            news["timed_prefills"] = bool(began or prompt_tokens or is_reading)
        self.counters.update(news)
        self._slots, self._counted, self._metrics, self._at_s = slots, counted, metrics, at_s


def _unended(slots: dict[int, Slot], counted: dict[int, float]) -> float:
    return sum(counted[at] for at, slot in slots.items() if slot.is_busy)


def sample_steps(look: Callable[[], dict[int, Slot]], round_trip_s: float) -> Counter[str]:
    """A sample of the steps, for a server without /metrics.

    The server answers between two steps. So while replies come much faster than steps do, each
    change in a slot's tokens is one step.
    """
    counts: Counter[str] = Counter()
    before, began_s = look(), time.monotonic()
    answered_s, changed_s, changes, pause_s = began_s, None, 0, 0.0
    for _ in range(MOST_REQUESTS):
        is_long = answered_s - began_s > LONGEST_SAMPLE_S and changes >= LEAST_CHANGES
        if is_long or not any(slot.is_busy for slot in before.values()):
            break
        time.sleep(pause_s)
        blind_s = time.monotonic() - answered_s + round_trip_s
        slots, answered_s = look(), time.monotonic()
        if slots == before:  # newer builds answer during a step too
            waited_s = answered_s - (changed_s or began_s)
            pause_s = max(SHORTEST_PAUSE_S, waited_s / (2 * CLEAR_MARGIN))
            continue
        gains = [
            slot.tokens - old.tokens
            for at, slot in slots.items()
            if (old := before.get(at)) and old.is_busy and old.task == slot.task
        ]
        is_decode = bool(gains) and min(gains) > 0
        is_decode &= all(at in before and before[at].task == s.task for at, s in slots.items())
        if changed_s is not None and is_decode:
            if answered_s - changed_s >= CLEAR_MARGIN * blind_s:
                counts.update(steps=1, request_steps=len(gains), tokens=round(sum(gains)))
                counts.update(ns=round((answered_s - changed_s) * NS_PER_S))
            else:
                counts.update(blurred=1)
        # A request's first step is left out: its slot may still show the request before.
        before, changed_s = slots, answered_s if is_decode else None
        changes, pause_s = changes + 1, 0.0
    return counts


def sampled_window(change: Totals) -> Window | None:
    counts, window = change.counters, change.load()
    if not counts.get("steps"):
        return None
    window.steps, window.request_steps = counts["steps"], counts["request_steps"]
    window.delivered = counts["tokens"]
    window.accepted = max(counts["tokens"] - counts["request_steps"], 0)
    window.step_ns = ratio(counts, "ns", "steps")
    if change.speculates is False:
        window.drafts = window.drafted = window.accepted = 0
    return window
