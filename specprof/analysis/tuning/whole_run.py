"""A run's speed from its first step to its last, with the time that its prompts took."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.observe.observations import Observations
from specprof.model.figure import Known, measured


class WholeRun(NamedTuple):
    tokens_per_s: Known
    token_ms: Known  # that a request waited for each token after its first


def whole_run(seen: Observations) -> WholeRun | None:
    client = seen.facts.client
    if client.get("tokens_per_s") and client.get("token_ms"):
        return WholeRun(measured(client["tokens_per_s"]), measured(client["token_ms"]))
    return None
