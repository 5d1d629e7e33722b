"""Adding samples of the server's GPUs to a collector on this machine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from specprof.collectors.collector import Collector, Extension
from specprof.collectors.hardware.sampler import GpuSampler
from specprof.model.tables import Tables


class GpuSamples(Extension):
    def __init__(self, sampler: GpuSampler) -> None:
        self._sampler = sampler

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        facts = collector.facts
        if facts.device not in (None, "cpu") or any(facts.gpus):
            pids = [each.pid for each in collector.processes if each.rank is not None]
            self._sampler.watch(facts.gpus, pids, collector.newest_step)
            collector.facts = replace(facts, hardware=self._sampler.hardware)

    def before_detach(self) -> None:
        self._sampler.stop()

    def after_detach(self, collector: Collector, tables: Tables) -> None:
        collector.facts = replace(collector.facts, hardware=self._sampler.hardware)

    def take_rows(self) -> Tables:
        rows = self._sampler.take_rows()
        return {"gpu_samples": [np.array(rows, np.int64)]} if rows else {}
