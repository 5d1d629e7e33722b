"""Traced steps as rows, without those that cannot be trusted. Bursts and windows both end here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from specprof.collectors.traces.matching import match, uneven_steps, with_derived_sizes
from specprof.collectors.traces.profile import RankProfile, torn_steps
from specprof.collectors.traces.rows import KernelNames, kernel_tables, of_all_ranks
from specprof.model.facts import Facts
from specprof.model.tables import Tables

LARGEST_TOKEN_BYTES = 2**24
TORN = "the profiler lost kernels, or did not match them to their launches"


class TrustedSteps(NamedTuple):
    tables: Tables
    kernel_names: list[str]
    steps: list[int]  # that were used
    faults: dict[int, str]  # why each other was not


def checked_tables(
    profiles: Mapping[int, RankProfile],
    members: Mapping[int, int],
    tokens: Mapping[int, int],
    facts: Facts,
    most_steps: int | None = None,
) -> TrustedSteps:
    """`profiles` is by rank. By step, `members` counts the ranks and `tokens` the forward pass."""
    calls = of_all_ranks(profiles, "calls")
    calls = match(calls[calls["step"].isin(members)], members, facts)
    totals = of_all_ranks(profiles, "totals")
    faults = _faults(totals[totals["step"].isin(members)], calls, list(members))
    used = [step for step in members if step not in faults][:most_steps]
    if not used:
        return TrustedSteps({}, facts.kernels, [], faults)
    calls = with_derived_sizes(calls[calls["step"].isin(used)], tokens, _token_bytes(facts))
    profiles = {rank: profile.of_steps(used) for rank, profile in profiles.items()}
    names = KernelNames(facts.kernels)
    return TrustedSteps(kernel_tables(profiles, calls, members, names), names.names, used, faults)


def _faults(totals: pd.DataFrame, calls: pd.DataFrame, steps: list[int]) -> dict[int, str]:
    """Why each step that cannot be trusted is not."""
    checks: dict[str, Iterable[int]] = {
        TORN: torn_steps(totals),
        "its steps have no kernels that match their launches": totals.loc[
            totals["kernels"] == 0, "step"
        ],
        "the ranks' traces have different numbers of collectives": uneven_steps(calls),
        "it ran on a CPU and saw no collective, which is all that it measures there": (
            set(steps) - set(totals["step"]) - set(calls["step"])
        ),
    }
    faults: dict[int, str] = {}
    for reason, faulty_steps in checks.items():
        faults = faults | {step: reason for step in faulty_steps if step not in faults}
    return faults


def _token_bytes(facts: Facts) -> int | None:
    hidden_size, element_bytes = map(facts.settings.get, ("hidden_size", "activation_bytes"))
    if type(hidden_size) is not int or type(element_bytes) is not int:
        return None
    size = hidden_size * element_bytes
    return size if 0 < size <= LARGEST_TOKEN_BYTES else None
