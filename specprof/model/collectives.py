"""Finding the same collective on every rank, and so telling transfer from waiting.

A collective ends on all of its ranks together, but each enters it when it is ready:

    rank 0   |---- waits ----|- transfer -|
    rank 1                   |- transfer -|

The last rank to arrive waits for nobody. So the shortest duration of a call on any rank is its
transfer time, and whatever another rank spends beyond that is waiting. If the last rank was not
recorded, the shortest duration holds some waiting too, and is only an upper bound.

No clock is compared, since ranks on different machines have none in common. Calls are matched by
their order instead. A *series* is a set of calls that all of its ranks make in the same order,
such as those of one process group in one step. The n-th call of a series on one rank is then its
n-th call on every other.

The recorder, the reader of traces, `merge` and the analysis all match here. They differ only in
what they know a series by, and in what they do with one that does not match.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.model.tables import Rows


class Matches(NamedTuple):
    """Each array has a value for every row that was given, in the order given."""

    partner: Rows  # the row of the same call on the lowest rank that has it, which may be itself
    ranks: Rows  # on how many the call was found
    transfer_ns: Rows
    is_unmatched: NDArray[np.bool_]


def match_calls(
    series: Rows, rank: Rows, duration_ns: Rows, fewest_ranks: Rows | None = None
) -> Matches:
    """Takes a row for each call on each rank. A rank's calls of one series must be in order.

    A series is unmatched if its ranks made different numbers of calls, or if it is on fewer ranks
    than `fewest_ranks` says for its rows. Some record was then lost, and nothing tells which. Each
    of its calls stands alone, with its whole duration as transfer.
    """
    count = len(series)
    if not count:
        return Matches(series, series, duration_ns, np.zeros(0, bool))

    # Once sorted, a series is a row of runs, and a run is the calls of one rank.
    order = np.lexsort((rank, series))
    is_series_edge = _edges(series[order])
    run_edges = (is_series_edge | _edges(rank[order])).nonzero()[0]
    series_edges = is_series_edge[run_edges].nonzero()[0]  # counted in runs
    run_starts, run_lengths = run_edges[:-1], run_edges[1:] - run_edges[:-1]
    first_runs, runs_each = series_edges[:-1], series_edges[1:] - series_edges[:-1]

    is_unmatched = np.logical_or.reduceat(
        run_lengths != run_lengths[first_runs].repeat(runs_each), first_runs
    )
    if fewest_ranks is not None:
        is_unmatched |= runs_each < fewest_ranks[order[run_starts[first_runs]]]

    # A call's partner is as far into the first run of its series as the call is into its own.
    is_alone = is_unmatched.repeat(runs_each)
    behind = np.where(is_alone, 0, run_starts - run_starts[first_runs].repeat(runs_each))
    partner, is_row_alone = np.empty(count, np.int64), np.empty(count, bool)
    partner[order] = order[np.arange(count) - behind.repeat(run_lengths)]
    is_row_alone[order] = is_alone.repeat(run_lengths)

    shortest_ns = duration_ns.copy()
    np.minimum.at(shortest_ns, partner, duration_ns)
    return Matches(partner, np.bincount(partner)[partner], shortest_ns[partner], is_row_alone)


def _edges(values: Rows) -> NDArray[np.bool_]:
    """Where a value differs from the one before it. Both ends count, so there is one more."""
    edges = np.empty(len(values) + 1, bool)
    edges[0], edges[1:-1], edges[-1] = True, values[1:] != values[:-1], True
    return edges
