"""A sample of llama.cpp's steps, from /slots alone.

The server answers between two steps. So while replies come much faster than steps do, each
change in a slot's tokens is one step.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable

from specprof.collectors.endpoints.counters import NS_PER_S, Totals, ratio
from specprof.collectors.engines.llamacpp.slots import Slot
from specprof.collectors.windows import Window

MOST_REQUESTS = 40  # in one sample, after which the collector rests for a second
LONGEST_SAMPLE_S = 1.5
LEAST_CHANGES = 3  # the first only marks where a step begins
SHORTEST_PAUSE_S = 0.002
CLEAR_MARGIN = 3  # a step counts if it took this many times as long as we were not looking


def sample_steps(look: Callable[[], dict[int, Slot]], round_trip_s: float) -> Counter[str]:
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


def window(change: Totals) -> Window | None:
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
