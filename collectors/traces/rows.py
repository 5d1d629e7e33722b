"""From the ranks' profiles to the rows of a recording, without steps that cannot be trusted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.collectors.traces.matching import add_up, match, mean_over_ranks, uneven_steps
from specprof.collectors.traces.profile import RankProfile, torn_steps
from specprof.model.facts import MOST_KERNEL_NAMES, Facts
from specprof.model.tables import Rows, Tables
from specprof.records import ABSENT, TABLES, Op, Phase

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
    """Bursts and windows both end here.

    `profiles` is by rank. By step, `members` counts the ranks and `tokens` the forward pass.
    """
    calls = of_all_ranks(profiles, "calls")
    calls = match(calls[calls["step"].isin(members)], members, facts)
    totals = of_all_ranks(profiles, "totals")
    faults = _faults(totals[totals["step"].isin(members)], calls, list(members))
    used = [step for step in members if step not in faults][:most_steps]
    if not used:
        return TrustedSteps({}, facts.kernels, [], faults)
    calls = _with_derived_sizes(calls[calls["step"].isin(used)], tokens, facts)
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


def _with_derived_sizes(
    calls: pd.DataFrame, tokens: Mapping[int, int], facts: Facts
) -> pd.DataFrame:
    """An all-reduce of the target's forward pass carries one hidden state for each token."""
    size = calls["step"].map(tokens).fillna(ABSENT).astype(np.int64) * _token_bytes(facts)
    is_derived = (calls["op"] == Op.ALL_REDUCE) & (calls["phase"] == Phase.VERIFY)
    is_derived &= (calls["bytes"] == ABSENT) & (size > 0)
    return calls.assign(bytes=calls["bytes"].mask(is_derived, size), bytes_derived=is_derived)


def _token_bytes(facts: Facts) -> int:
    """0 where it is unknown."""
    hidden_size, element_bytes = map(facts.settings.get, ("hidden_size", "activation_bytes"))
    if type(hidden_size) is not int or type(element_bytes) is not int:
        return 0
    size = hidden_size * element_bytes
    return size if 0 < size <= LARGEST_TOKEN_BYTES else 0


class KernelNames:
    """The recording's list of names, which rows point into."""

    def __init__(self, known: Sequence[str] = ()) -> None:
        self.names = list(known)
        self._positions = {name: at for at, name in enumerate(known)}

    def positions(self, kinds: pd.Series, names: Sequence[str]) -> pd.Series:
        return kinds.map({kind: self._position(names[kind]) for kind in kinds.unique()})

    def _position(self, name: str) -> int:
        if name not in self._positions and len(self.names) < MOST_KERNEL_NAMES:
            self._positions[name] = len(self.names)
            self.names.append(name)
        return self._positions.get(name, ABSENT)


def of_all_ranks(profiles: Mapping[int, RankProfile], frame: str) -> pd.DataFrame:
    frames: list[pd.DataFrame] = [
        getattr(profile, frame).assign(rank=rank) for rank, profile in profiles.items()
    ]
    return pd.concat(frames, ignore_index=True)


def kernel_tables(
    profiles: Mapping[int, RankProfile],
    calls: pd.DataFrame,
    members: Mapping[int, int],
    names: KernelNames,
) -> Tables:
    """`calls` are those of all ranks, matched. `members` counts the ranks of each step."""

    def named(frame: pd.DataFrame, rank: int) -> pd.DataFrame:
        return frame.assign(rank=rank, name=names.positions(frame["kind"], profiles[rank].names))

    by_class = of_all_ranks(profiles, "class_sums").groupby(["step", "phase", "kernel_class"])
    class_sums = by_class.sum().reset_index()
    totals = of_all_ranks(profiles, "totals").groupby(["step", "rank"]).sum().reset_index()
    frames = {
        # Collectives come first, so that the list of names has room for theirs.
        "traced_calls": (named(calls[calls["rank"] == rank], rank) for rank in profiles),
        "traced_sums": [add_up(calls, members)],
        "kernels": (named(profile.kernels, rank) for rank, profile in profiles.items()),
        "kernel_sums": [mean_over_ranks(class_sums, ["kernels", "total_ns"], members)],
        "kernel_totals": [totals],
    }
    return {
        table: [as_rows(table, frame) for frame in parts if len(frame)]
        for table, parts in frames.items()
    }


def as_rows(table: str, frame: pd.DataFrame) -> Rows:
    """A column that the frame lacks, or a value that it lacks, is absent."""
    rows = np.full((len(frame), len(TABLES[table])), ABSENT, np.int64)
    for at, name in enumerate(TABLES[table]):
        if name in frame:
            rows[:, at] = frame[name].fillna(ABSENT)
    return rows
