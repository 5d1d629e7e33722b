"""Whether a lookup's cache filled during the recording, and from which step on it was warm."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.measure.breakdown import PERIODS
from specprof.analysis.observe.observations import Observations
from specprof.model.figure import Known

WARMING_RATIO = 1.25  # of the tokens per step, from the first period to the last
NEARLY_WARM = 0.85  # of the last period's
FEWEST_UNITS = 3  # requests or windows, on each side: one lucky prompt is no warm cache
CLEAR_RISE = 2.5  # in standard errors


@dataclass(frozen=True)
class WarmUp:
    by_period: list[Known]  # tokens per step, in equal parts of the recording
    warm_tokens_per_step: Known
    warm_share: float  # of the steps
    first_warm_step: int


def by_period(seen: Observations) -> pd.DataFrame | None:
    """The `first_step`, mean `batch` and `tokens` per step of each. None unless all have some."""
    steps = seen.timed.steps
    if steps.empty or steps["accepted"].hasnans:
        return None
    first, last = int(steps["step"].min()), int(steps["step"].max())
    periods = steps.groupby((steps["step"] - first) // ((last - first) // PERIODS + 1))
    accepted, requests = (periods[n].sum().astype(float) for n in ("accepted", "request_steps"))
    if len(requests) < PERIODS or not requests.all():
        return None
    columns = {"first_step": periods["step"].min(), "batch": periods["batch"].mean()}
    return pd.DataFrame(columns).assign(tokens=1 + accepted / requests)


def find_warm_up(seen: Observations) -> WarmUp | None:
    """Only a lookup that keeps a cache from one request to the next can warm up."""
    lookup, steps = seen.facts.traits.lookup, seen.timed.steps
    if lookup is None or lookup.is_shared is False or (periods := by_period(seen)) is None:
        return None
    tokens = periods["tokens"].to_numpy()
    if tokens[-1] < WARMING_RATIO * tokens[0]:
        return None
    halfway = (tokens[0] + tokens[-1]) / 2
    if not _rises_clearly(seen, int(_after_rise(steps, halfway)["step"].iloc[0])):
        return None
    cold_periods = int(np.flatnonzero(tokens < NEARLY_WARM * tokens[-1]).max(initial=-1)) + 1
    warm = _after_rise(steps[steps["step"] >= periods["first_step"].iloc[cold_periods]], halfway)
    warm_tokens = 1 + float(warm["accepted"].sum() / max(warm["request_steps"].sum(), 1))
    return WarmUp(
        [seen.known("tokens_per_step", each) for each in tokens.tolist()],
        seen.known("tokens_per_step", warm_tokens),
        len(warm) / len(steps),
        int(warm["step"].iloc[0]),
    )


def _after_rise(steps: pd.DataFrame, tokens_per_step: float) -> pd.DataFrame:
    """The steps from where they stop falling short of so many tokens. At least the last one."""
    surplus = 1 + steps["accepted"] / steps["request_steps"].clip(lower=1) - tokens_per_step
    return steps.iloc[int(np.argmin([0, *surplus.astype(float).cumsum()][:-1])) :]


def once_warm(seen: Observations, warm_up: WarmUp | None) -> Observations:
    """With only the warm steps timed."""
    if warm_up is None:
        return seen
    return replace(seen, timed=seen.timed.only(seen.timed.steps["step"] >= warm_up.first_warm_step))


def _rises_clearly(seen: Observations, at_step: int) -> bool:
    """Welch's test. A request's steps are alike, so each request counts once."""
    units = _units(seen)
    is_warm = units["step"] >= at_step
    cold, warm = units.loc[~is_warm, "accepted"], units.loc[is_warm, "accepted"]
    if min(len(cold), len(warm)) < FEWEST_UNITS:
        return False
    error = np.sqrt(sum(np.var(side, ddof=1) / len(side) for side in (cold, warm)))
    return bool(warm.mean() - cold.mean() > CLEAR_RISE * error)


def _units(seen: Observations) -> pd.DataFrame:
    """The middle `step` of each request or window, and the tokens `accepted` in a mean one."""
    if seen.source.has_single_steps:
        rows = seen.recording.latest_requests
        return rows.groupby("request")[["step", "accepted"]].mean().astype(float)
    steps = seen.timed.steps
    rows = steps.assign(accepted=steps["accepted"] / steps["request_steps"])
    return rows.groupby("window")[["step", "accepted"]].mean()
