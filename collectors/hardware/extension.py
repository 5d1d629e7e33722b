"""Any collector, with samples of the server's GPUs added."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from specprof.collectors.collector import Collector
from specprof.collectors.hardware.sampler import INTERVAL_S, Sampler, ServerView
from specprof.model.facts import Facts, HardwareFacts
from specprof.model.state import State
from specprof.model.tables import Tables


class WithHardware:
    """It never calls NVML itself, or waits for the thread that does: a sick GPU can block that."""

    state: State
    cause: str

    def __init__(self, collector: Collector, interval_s: float = INTERVAL_S) -> None:
        self._collector, self._interval_s = collector, interval_s
        self._sampler: Sampler | None = None
        self._hardware: HardwareFacts = {}
        self._newest_step: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collector, name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self if name.startswith("_") else self._collector, name, value)

    @property
    def facts(self) -> Facts:
        facts = self._collector.facts
        return replace(facts, hardware=self._hardware) if self._hardware else facts

    @facts.setter
    def facts(self, facts: Facts) -> None:
        self._collector.facts = facts

    @property
    def rank_count(self) -> int:
        return self._collector.rank_count

    @property
    def has_ended(self) -> bool:
        return self._collector.has_ended

    def poll(self) -> Tables:
        tables = self._collector.poll()
        for steps in filter(len, tables.get("steps", [])):
            self._newest_step = max(self._newest_step or 0, int(steps[:, 0].max()))
        self._show_server()
        # The recorder takes any rows for traffic, so samples wait for those of a step.
        return self._with_samples(tables) if tables else tables

    def detach(self) -> Tables:
        if self._sampler is not None:
            self._sampler.stop()
            self._hardware = self._sampler.hardware
        return self._with_samples(self._collector.detach())

    def _show_server(self) -> None:
        facts = self._collector.facts
        if self._sampler is None and facts.device in (None, "cpu") and not any(facts.gpus):
            return
        pids: Iterable[int] = getattr(self._collector, "pids", ())
        server = ServerView(tuple(facts.gpus), frozenset(pids), self._newest_step)
        if self._sampler is None:
            self._sampler = Sampler(server, self._interval_s)
            self._sampler.start()
        self._sampler.server = server
        self._hardware = self._sampler.hardware

    def _with_samples(self, tables: Tables) -> Tables:
        rows = [] if self._sampler is None else self._sampler.take_rows()
        return {**tables, "gpu_samples": [np.array(rows, np.int64)]} if rows else tables
