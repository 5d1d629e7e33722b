"""Making up for py-spy's inexact times, with the help of the samples that share a call path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from specprof.collectors.host_stacks.py_spy import Stack
from specprof.model.tables import Rows

FEWEST_VOTES = 8
CLEAR_MAJORITY = 0.7
SHIFT_STEP_NS = 200_000
CONVINCING_NATS = 5.0  # of log-likelihood


def best_shift_ns(
    stacks: Sequence[Stack], at_ns: Rows, slack_ns: int, phases_at: Callable[[Rows], Rows]
) -> int:
    """The delay, within the slack of py-spy's clock, at which call paths best predict phases."""
    paths = np.zeros(len(stacks), np.int64)
    for number, members in enumerate(_by_call_path(stacks).values()):
        paths[members] = number
    shifts_ns = range(0, slack_ns + 1, SHIFT_STEP_NS)
    fits = np.array([_information_nats(paths, phases_at(at_ns + each)) for each in shifts_ns])
    return shifts_ns[fits.argmax()] if fits.max() > fits[0] + CONVINCING_NATS else 0


def by_majority(stacks: Sequence[Stack], is_host: Sequence[bool]) -> list[bool]:
    """On the host's clock a call belongs to one phase, also if a sample's time was stamped late."""
    decided = list(is_host)
    for path, members in _by_call_path(stacks).items():
        in_host = sum(is_host[at] for at in members) / len(members)
        # In doubt it is better to miss host work than to name the forward pass.
        if path and (in_host <= 0.5 or in_host >= CLEAR_MAJORITY):
            for at in members:
                decided[at] = in_host > 0.5
    return decided


def _by_call_path(stacks: Sequence[Stack]) -> dict[Stack, list[int]]:
    """The positions of the stacks. Paths that are too rare for a vote join their caller's."""
    groups: defaultdict[Stack, list[int]] = defaultdict(list)
    for at, stack in enumerate(stacks):
        groups[stack].append(at)
    for depth in range(max(map(len, groups), default=0), 0, -1):
        for path in [path for path in groups if len(path) == depth]:
            if len(groups[path]) < FEWEST_VOTES:
                groups[path[:-1]] += groups.pop(path)
    return groups


def _information_nats(paths: Rows, phases: Rows) -> float:
    """Their mutual information over all samples, less a term that is the same at every shift."""

    def concentration(values: Rows) -> float:
        counts = np.unique(values, return_counts=True)[1]
        return float((counts * np.log(counts)).sum())

    return concentration(phases * len(paths) + paths) - concentration(phases)
