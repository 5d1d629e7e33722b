"""One saved scrape of /metrics: each server's totals since its start."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from specprof.collectors.endpoints.series import ServerSeries, servers_in
from specprof.collectors.model_configs import shape_settings
from specprof.collectors.polling.server import COUNTERS, POLLED_ENGINES, flags_for_metrics
from specprof.collectors.windows import Window
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS
from specprof.redaction import model_name, plain_text


def read_scrape(lines: Iterable[str]) -> list[tuple[Facts, list[Window]]]:
    """One entry for each server that has counted something. Each is a `run` of its own."""
    servers = servers_in(lines, COUNTERS)
    runs: list[tuple[Facts, list[Window]]] = []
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


def _named(facts: Facts, series: ServerSeries, run: int, replicas: int) -> Facts:
    model = series.model and model_name(series.model)
    named = {
        "source": "metrics",
        "engine": series.engine,
        "model": model,
        "label": " at ".join(filter(None, (model, series.place))) or None,
        "settings": facts.settings | shape_settings(series.model),
        "run": run,
        "replicas": replicas,
        "draft_depth": facts.draft_depth,
    }
    return replace(facts, draft_depth=None).updated(named)


def _what_is_missing(servers: list[ServerSeries]) -> str:
    if not servers:
        return (
            f"the metrics have no series of {POLLED_ENGINES}. Save the whole of the server's "
            f"/metrics; {flags_for_metrics()}."
        )
    series = max(servers, key=lambda server: len(server.values))
    names = sorted(series.values)
    found = plain_text(", ".join(names)) if len(names) < 6 else f"{len(names)} series"
    return (
        f"the metrics count no decode step: they have {found}, but these are missing or zero: "
        f"{COUNTERS[series.engine].needs}. Save the whole of /metrics after some traffic."
    )
