"""A run's speed from its first step to its last, with the time that its prompts took."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, every_step
from specprof.model.figure import Known, measured
from specprof.model.reasons import Why

LONGEST_IDLE_NS = 1e9  # a longer pause is the load command's own, and no part of the run
SAME_POLL_NS = 1e8  # each replica has a window of its own
FEWEST_POLLS = 3


class WholeRun(NamedTuple):
    tokens_per_s: Known
    token_ms: Known | None  # that a request waited for each token after its first


def whole_run(seen: Observations) -> WholeRun | None:
    """From the server's steps, where all of them were recorded, and otherwise from the client."""
    recording, client = seen.recording, seen.facts.client
    if seen.source.has_single_steps and not (seen.facts.lost_steps or recording.damaged):
        steps = every_step(recording).sort_values("result_ns")
        delivered = float(steps["delivered"].sum())
        # A request's first token comes from its prompt, and is no step's delivery.
        first_tokens = client.get("requests") or recording.latest_requests["request"].nunique()
        replicas = (own for _, own in steps.groupby("replica", dropna=False))
        waited_ns = float(sum((_durations_ns(own) * _answering(own)).sum() for own in replicas))
        return WholeRun(
            measured((delivered + first_tokens) / float(_durations_ns(steps).sum()) * 1e9),
            measured(waited_ns / delivered / NS_PER_MS),
        )
    if client.get("tokens_per_s") and client.get("token_ms"):
        return WholeRun(measured(client["tokens_per_s"]), measured(client["token_ms"]))
    return _between_polls(recording.windows) if seen.facts.source == "url" else None


def _between_polls(windows: pd.DataFrame) -> WholeRun | None:
    """The load began and ended somewhere in the first and the last window, so they are left out."""
    polled = windows.groupby((windows["at_ns"].diff() > SAME_POLL_NS).fillna(True).cumsum())
    tokens, at_ns = polled["delivered"].sum()[1:-1], polled["at_ns"].max()[:-1]
    if len(tokens) < FEWEST_POLLS or not tokens.sum():
        return None
    rate = float(tokens.sum() / (at_ns.iloc[-1] - at_ns.iloc[0])) * 1e9
    return WholeRun(Known(rate, Why.COUNTED_BETWEEN_POLLS()), None)


def _answering(steps: pd.DataFrame) -> pd.Series:
    """The requests that wait for each step to get a further token.

    A step that only reads prompts holds up those that the next decode step has, and that are not
    themselves read between the two.
    """
    decoding = steps["request_steps"].fillna(0).astype(float)
    decodes = decoding > 0
    read = steps["batch"].astype(float).fillna(0).mask(decodes, 0)[::-1]
    still_to_be_read = read.groupby(decodes[::-1].cumsum()).cumsum()[::-1]
    return (decoding.where(decodes).bfill().fillna(0) - still_to_be_read).clip(lower=0)


def _durations_ns(steps: pd.DataFrame) -> pd.Series:
    """From the result before each step to its own."""
    step_ns = steps["step_ns"].astype(float)
    gaps_ns = steps["result_ns"].diff().astype(float)
    return gaps_ns.mask(gaps_ns.isna() | (gaps_ns > step_ns + LONGEST_IDLE_NS), step_ns).fillna(0)
