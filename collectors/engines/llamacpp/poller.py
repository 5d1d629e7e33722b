"""Polling llama.cpp: /metrics and /slots, or whichever of them is on."""

from __future__ import annotations

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from specprof.collectors.endpoints.client import DENIED, Client, NoReply
from specprof.collectors.endpoints.poller import Reading
from specprof.collectors.endpoints.replies import entries, member, number, servers_of, text
from specprof.collectors.endpoints.totals import UNNAMED, Totals
from specprof.collectors.engines.llamacpp import counters as llamacpp_counters
from specprof.collectors.engines.llamacpp import steps as llamacpp_steps
from specprof.collectors.engines.llamacpp.slots import Ledger, Slot, drafters_in, slots_in
from specprof.collectors.windows import Window
from specprof.model.facts import Facts
from specprof.redaction import last_part

NOT_FOUND, NOT_SUPPORTED, LOADING = 404, 501, 503
TURNED_OFF = (NOT_FOUND, NOT_SUPPORTED)
MOST_TRIES = 3
FROM_SLOTS = "a sample of steps seen in /slots; start the server with --metrics to count them all"
TOO_FAST = "some steps were too short to tell apart in /slots: start the server with --metrics"


class LlamaCppPoller:
    def __init__(self, client: Client) -> None:
        self._client = client
        reply = client.get("/props")
        if reply.status == LOADING:
            raise client.refusal("/props", reply)
        props = reply.json()
        build = re.fullmatch(r"b(\d+)-(\w+)", text(props, "build_info") or "")
        slot_count = number(props, "total_slots")
        self.description: dict[str, Any] = {
            "engine": llamacpp_counters.NAME,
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
        self._speculates: dict[str, float] = {}  # a gauge, once /slots has told
        self._method: str | None = None
        self._ledger, self._batches = Ledger(), 0.0
        self._sampled: Counter[str] = Counter()

    def window(self, change: Totals) -> Window | None:
        return (llamacpp_counters.window if self._has_metrics else llamacpp_steps.window)(change)

    def read(self) -> Reading | None:
        if self._may_sleep and not self._is_busy and self._is_asleep():
            return None  # any other request would make it load its model again
        if (totals := self._metrics()) is not None:
            totals = self._with_slots(totals)
            totals = replace(totals, gauges=totals.gauges | self._speculates | {"is_live": 1})
            facts = llamacpp_counters.facts([totals])
        else:
            totals, facts = self._sample()
        self._is_busy = bool(totals.gauges.get("running"))
        if facts.method and not self._speculates:
            self._method = UNNAMED
        facts = facts.updated(self.description | {"method": self._method})
        # Despite the header's name, its start counts from the machine's boot, so it tells no age.
        least_age_s = totals.counters.get("ended_s", 0) / self._slot_count
        return Reading({None: totals}, facts, self._started, least_age_s)

    def _is_asleep(self) -> bool:
        return member(self._client.get("/props").json(), "is_sleeping") is True

    def _metrics(self) -> Totals | None:
        if not self._has_metrics:
            return None
        reply = self._client.get("/metrics")
        if series := next((s for s in servers_of(reply) if s.engine == "llamacpp"), None):
            self._gave_metrics = True
            with suppress(KeyError, ValueError):
                self._started = int(reply.headers["Process-Start-Time-Unix"][:18])
            return llamacpp_counters.totals(series)[None]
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
            if self._speculates or reply.status not in (*TURNED_OFF, *DENIED * self._has_metrics):
                raise self._client.refusal("/slots", reply)
            self._has_slots = False
            return {}
        speculates = any(slot.get("speculative") is True for slot in listed)
        self._speculates = {"speculates": speculates}
        self._method = ",".join(drafters_in(listed)) or UNNAMED if speculates else None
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
        counters = dict(after.counters)
        for key in counters.keys() & before.counters.keys() & {"batches", "busy"}:
            counters[key] = (before.counters[key] + counters[key]) // 2
        if counters.get("batches", 0) < self._batches:
            self._ledger = Ledger()
        self._batches = counters.get("batches", 0)
        self._ledger.add(slots, counters, at_s)
        return replace(after, counters=counters | self._ledger.counters)

    def _sample(self) -> tuple[Totals, Facts]:
        busy = sum(slot.is_busy for slot in self._slots().values())
        if not self._has_slots:
            cause = f"llama.cpp at {self._client.address} has /metrics and /slots turned off"
            raise NoReply(cause, "Start it with --metrics")
        if busy and self._is_busy:
            round_trip_s = min(self._round_trip_s(), self._round_trip_s())
            self._sampled.update(llamacpp_steps.sample_steps(self._slots, round_trip_s))
        facts = Facts(
            estimated=dict.fromkeys(("tokens_per_step", "step_ms", "counts"), FROM_SLOTS),
            notices=[TOO_FAST] * (self._sampled["blurred"] > self._sampled["steps"]),
        )
        if self._method:
            why = llamacpp_counters.NO_DRAFT_COUNTS
            facts = replace(facts, absent=dict.fromkeys(("accept_length", "coverage"), why))
        return Totals(dict(self._sampled), {"running": busy} | self._speculates), facts

    def _round_trip_s(self) -> float:
        """/health is answered at once, also during a step."""
        began_s = time.monotonic()
        self._client.get("/health")
        return time.monotonic() - began_s
