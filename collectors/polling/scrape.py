"""One saved scrape of /metrics: each server's totals since its start."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from prometheus_client.samples import Sample

from specprof.collectors.endpoints.series import NAME_PREFIXES, Series, servers_in
from specprof.collectors.endpoints.totals import Totals
from specprof.collectors.engines.llamacpp import counters as llamacpp_counters
from specprof.collectors.engines.sglang import counters as sglang_counters
from specprof.collectors.engines.vllm import counters as vllm_counters
from specprof.collectors.windows import Window
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS
from specprof.redaction import model_name, plain_text

__all__ = ["NAME_PREFIXES", "Counters", "read_scrape"]


class Counters(Protocol):
    """A module that knows what one engine's counters mean."""

    NAME: str
    NEEDS: str

    def totals(self, series: Series) -> dict[int | None, Totals]: ...

    def window(self, change: Totals) -> Window | None:
        """None where no step is counted in it."""

    def facts(self, replicas: list[Totals]) -> Facts: ...


COUNTERS: dict[str, Counters] = {
    "vllm": vllm_counters,
    "sglang": sglang_counters,
    "llamacpp": llamacpp_counters,
}


def read_scrape(samples: Iterable[Sample]) -> list[tuple[Facts, list[Window]]]:
    """One entry for each server that has counted something. Each is a `run` of its own."""
    servers, runs = servers_in(samples), list[tuple[Facts, list[Window]]]()
    for series in servers:
        counters = COUNTERS[series.engine]
        replicas = counters.totals(series)
        windows = [
            replace(window, run=len(runs), replica=replica if len(replicas) > 1 else None)
            for replica, totals in replicas.items()
            if (window := counters.window(totals))
        ]
        if windows:
            facts = counters.facts(list(replicas.values()))
            runs.append((_named(facts, series, len(runs), len(windows)), windows))
        if len(runs) > MOST_ITEMS:
            raise SpecprofError(f"the metrics are of over {MOST_ITEMS} servers. Save fewer.")
    if not runs:
        raise SpecprofError(_what_is_missing(servers))
    return runs


def _named(facts: Facts, series: Series, run: int, replicas: int) -> Facts:
    model = series.model and model_name(series.model)
    named = {
        "source": "metrics",
        "model": model,
        "label": " at ".join(filter(None, (model, series.place))) or None,
        "run": run,
        "replicas": replicas,
        "draft_depth": facts.draft_depth,
    }
    return replace(facts, draft_depth=None).updated(named)


def _what_is_missing(servers: list[Series]) -> str:
    if not servers:
        return (
            "the metrics have no series of vLLM, SGLang or llama.cpp. Save the whole of the "
            "server's /metrics; SGLang needs --enable-metrics for it, and llama.cpp --metrics."
        )
    series = max(servers, key=lambda server: len(server.values))
    names = sorted(series.values)
    found = plain_text(", ".join(names)) if len(names) < 6 else f"{len(names)} series"
    return (
        f"the metrics count no decode step: they have {found}, but these are missing or zero: "
        f"{COUNTERS[series.engine].NEEDS}. Save the whole of /metrics after some traffic."
    )
