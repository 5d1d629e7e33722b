"""llama.cpp by its URL: /metrics and /slots, or whichever of them is on.

In /metrics, batches count at once, and all else as a request ends. A slot is busy in a batch
whether it generates or reads its prompt, and the first token comes from the prompt's batch. So
tokens less busy slots are the accepted drafts, if prompts are short.
"""

from __future__ import annotations

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from specprof.collectors.endpoints.client import DENIED, Client, NoReply
from specprof.collectors.endpoints.counters import UNNAMED, Replicas, Totals, nanoseconds, ratio
from specprof.collectors.endpoints.poller import Counters, Poll, Poller
from specprof.collectors.endpoints.replies import entries, member, number, text
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.engines.llamacpp.slots import (
    Ledger,
    Slot,
    drafters_in,
    sample_steps,
    sampled_window,
    slots_in,
)
from specprof.collectors.windows import Window
from specprof.model.facts import Facts
from specprof.redaction import last_part

NEEDS = (
    "llamacpp:spec_decode_num_drafts_total and llamacpp:spec_decode_num_accepted_tokens_total, "
    "or llamacpp:tokens_predicted_total with llamacpp:n_decode_total and "
    "llamacpp:n_busy_slots_per_decode (these tell nothing where long prompts or unfinished "
    "requests took more batches than there are tokens: use the log, or attach --url)"
)
COUNTERS = {
    "drafts": "spec_decode_num_drafts",
    "drafted": "spec_decode_num_draft_tokens",
    "accepted": "spec_decode_num_accepted_tokens",
    "ended_tokens": "tokens_predicted",
    "ended_s": "tokens_predicted_seconds",
    "prompt_tokens": "prompt_tokens",
    "batches": "n_decode",
}
GAUGES = {
    "running": "requests_processing",
    "waiting": "requests_deferred",
    "mean_busy": "n_busy_slots_per_decode",
}
NO_DRAFT_COUNTS = "this llama.cpp build does not publish its drafts: use its log, or attach by pid"
NOT_FOUND, NOT_SUPPORTED, LOADING = 404, 501, 503
TURNED_OFF = (NOT_FOUND, NOT_SUPPORTED)
MOST_TRIES = 3
FROM_SLOTS = "a sample of steps seen in /slots; start the server with --metrics to count them all"
TOO_FAST = "some steps were too short to tell apart in /slots: start the server with --metrics"


def _totals(series: ServerSeries) -> Replicas:
    counters, gauges = series.totals(COUNTERS), series.totals(GAUGES)
    if "batches" in counters and "mean_busy" in gauges:
        counters["busy"] = round(counters["batches"] * gauges["mean_busy"])
    return {None: Totals(counters, gauges, series.positions())}


def _window(change: Totals, is_live: bool = False) -> Window | None:
    """`tokens`, `requests`, `prompt_batches` and `timed_*` are there where /slots is followed."""
    counts, window = change.counters, change.load()
    if "drafts" in counts and "accepted" in counts:
        window.drafts, window.drafted = counts["drafts"], counts.get("drafted")
        window.accepted, window.by_position = counts["accepted"], change.shares_by_position()
        if not counts.get("ended_tokens"):
            return window if window.drafts else None
        window.delivered = counts["ended_tokens"] - counts.get("ended_requests", 0)
        window.request_steps = max(window.delivered - window.accepted, window.drafts)
        window.running = ratio(counts, "busy", "batches") or window.running
    elif "busy" in counts and (counts.keys() & {"tokens", "ended_tokens"}):
        requests = counts.get("requests", 0)
        window.delivered = counts.get("tokens", counts.get("ended_tokens", 0)) - requests
        window.request_steps = counts["busy"] - requests - counts.get("prompt_batches", 0)
        if change.speculates is False:
            window.request_steps, window.drafts, window.drafted = window.delivered, 0, 0
        window.steps = min(counts["batches"], window.request_steps)
        window.accepted = window.delivered - window.request_steps
        if window.accepted < 0 and is_live and not window.running:
            window.request_steps, window.accepted = window.delivered, 0  # prompts took the rest
            window.steps = min(window.steps, window.delivered)
        elif window.accepted < 0:
            return None  # some of these steps read prompts, or their tokens are yet to be counted
    else:
        return None
    if window.request_steps <= 0 or window.delivered <= 0:
        return None
    tokens_per_step = window.delivered / window.request_steps
    timed_tokens = counts.get("ended_tokens", 0) - counts.get("ended_requests", 0)
    if counts.get("timed_steps") and window.steps:
        window.step_ns = nanoseconds(ratio(counts, "timed_s", "timed_steps"))
        window.holds_prefill = bool(counts.get("timed_prefills"))
    elif counts.get("ended_s") and timed_tokens > 0:
        window.step_ns = nanoseconds(counts["ended_s"] / timed_tokens, tokens_per_step)
        window.holds_prefill = (ratio(counts, "busy", "batches") or 1) > 1
    return window


def _facts(replicas: list[Totals]) -> Facts:
    (only,) = replicas
    speculates = only.speculates
    if speculates is None and (seen := _window(only)):
        speculates = bool(seen.drafts or seen.accepted)
    estimated = {"step_ms": "llama.cpp's time for generating, over its steps"}
    absent = {}
    if "drafts" in only.counters and "ended_tokens" not in only.counters:
        why = "llamacpp:tokens_predicted_total is missing: save the whole of /metrics"
        estimated, absent = {}, dict.fromkeys(("tokens_per_step", "coverage", "step_ms"), why)
    elif "drafts" in only.counters:
        basis = "tokens less accepted drafts, which may include a request's first token"
        estimated |= dict.fromkeys(("tokens_per_step", "coverage"), basis) if speculates else {}
    elif only.speculates is not False:
        estimated["tokens_per_step"] = "llama.cpp's tokens and batches, which include prompts"
        absent = dict.fromkeys(("accept_length", "coverage", "counts"), NO_DRAFT_COUNTS)
    return Facts(
        method=UNNAMED if speculates else None,
        ranks=1,
        estimated=estimated,
        absent=absent,
    )


class LlamaCppPoller(Poller):
    counters = Counters("llamacpp", _totals, _window, _facts, NEEDS, "--metrics")
    owner = "llamacpp"  # /metrics would wake a server that sleeps

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        super().__init__(client, model, has_metrics)
        reply = client.get("/props")
        if reply.status == LOADING:
            raise client.refusal("/props", reply)
        props = reply.json()
        build = re.fullmatch(r"b(\d+)-(\w+)", text(props, "build_info") or "")
        slot_count = number(props, "total_slots")
        self.description |= {
            "version": build and f"{build[1]} ({build[2]})",
            "model": last_part(text(props, "model_path") or ""),
            "ranks": 1,
            "settings": {"parallel": slot_count} if slot_count else {},
        }
        self._slot_count = slot_count or 1
        self._may_sleep = member(props, "is_sleeping") is not None
        self._has_metrics = member(props, "endpoint_metrics") is not False
        self._has_slots = member(props, "endpoint_slots") is not False
        self._is_busy = self._gave_metrics = False
        self._started: float | None = None
        self._speculates: bool | None = None  # once /slots has told
        self._method: str | None = None
        self._ledger, self._batches = Ledger(), 0.0
        self._sampled: Counter[str] = Counter()

    @staticmethod
    def answers_without_metrics(client: Client) -> bool:
        return any("is_processing" in slot for slot in entries(client.get("/slots").json()))

    def window(self, change: Totals) -> Window | None:
        if self._has_metrics:
            return _window(change, is_live=True)
        return sampled_window(change)

    def read(self) -> Poll | None:
        if self._may_sleep and not self._is_busy and self._is_asleep():
            return None  # any other request would make it load its model again
        if (totals := self._metrics()) is not None:
            totals = replace(self._with_slots(totals), speculates=self._speculates)
            facts = _facts([totals])
        else:
            totals, facts = self._sample()
        self._is_busy = bool(totals.gauges.get("running"))
        if facts.method and self._speculates is None:
            self._method = UNNAMED
        facts = facts.updated(self.description | {"method": self._method})
        # Despite the header's name, its start counts from the machine's boot, so it tells no age.
        least_age_s = totals.counters.get("ended_s", 0) / self._slot_count
        return Poll({None: totals}, facts, self._started, least_age_s)

    def _is_asleep(self) -> bool:
        return member(self._client.get("/props").json(), "is_sleeping") is True

    def _metrics(self) -> Totals | None:
        if not self._has_metrics:
            return None
        reply = self._client.get("/metrics")
        if series := self._series_in(reply):
            self._gave_metrics = True
            with suppress(KeyError, ValueError):
                self._started = int(reply.headers["Process-Start-Time-Unix"][:18])
            return _totals(series)[None]
        is_outage = self._gave_metrics and reply.status == NOT_FOUND  # as some proxies show one
        if reply.status not in TURNED_OFF or is_outage:
            raise self._client.refusal("/metrics", reply)
        self._has_metrics = False
        return None

    def _slots(self) -> dict[int, Slot]:
        if not self._has_slots:
            return {}
        reply = self._client.get("/slots")
        if not (listed := entries(reply.json())):
            is_off = reply.status in TURNED_OFF or (reply.status in DENIED and self._has_metrics)
            if self._speculates is not None or not is_off:
                raise self._client.refusal("/slots", reply)
            self._has_slots = False
            return {}
        self._speculates = any(slot.get("speculative") is True for slot in listed)
        self._method = (",".join(drafters_in(listed)) or UNNAMED) if self._speculates else None
        return slots_in(listed)

    def _with_slots(self, before: Totals) -> Totals:
        """/metrics before and after /slots shows whether a request began or ended meanwhile."""
        for _ in range(MOST_TRIES):
            slots, at_s = self._slots(), time.monotonic()
            if not self._has_slots:
                return before
            after = self._metrics() or before
            keys = ("ended_tokens", "prompt_tokens")
            if all(before.counters.get(key) == after.counters.get(key) for key in keys):
                break
            before = after
        counts = dict(after.counters)
        for key in counts.keys() & before.counters.keys() & {"batches", "busy"}:
            # Rounded up: a step too many waits for its token, but one too few shows as accepted.
            counts[key] = (before.counters[key] + counts[key] + 1) // 2
        if counts.get("batches", 0) < self._batches:
            self._ledger = Ledger()
        self._batches = counts.get("batches", 0)
        self._ledger.add(slots, counts, at_s)
        return replace(after, counters=counts | self._ledger.counters)

    def _sample(self) -> tuple[Totals, Facts]:
        busy = sum(slot.is_busy for slot in self._slots().values())
        if not self._has_slots:
            cause = f"llama.cpp at {self._client.address} has /metrics and /slots turned off"
            raise NoReply(cause, "Start it with --metrics")
        if busy and self._is_busy:
            round_trip_s = min(self._round_trip_s(), self._round_trip_s())
            self._sampled.update(sample_steps(self._slots, round_trip_s))
        facts = Facts(
            estimated=dict.fromkeys(("tokens_per_step", "step_ms", "counts"), FROM_SLOTS),
            notices=[TOO_FAST] if self._sampled["blurred"] > self._sampled["steps"] else [],
        )
        if self._method:
            why = NO_DRAFT_COUNTS
            facts = replace(facts, absent=dict.fromkeys(("accept_length", "coverage"), why))
        return Totals(dict(self._sampled), {"running": busy}, speculates=self._speculates), facts

    def _round_trip_s(self) -> float:
        """/health is answered at once, also during a step."""
        began_s = time.monotonic()
        self._client.get("/health")
        return time.monotonic() - began_s


POLLER = LlamaCppPoller
