"""How many requests shared each request's steps. llama.cpp's log times each as if it ran alone.

NaN means that the lines cannot tell.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.collectors.logs.bulk import (
    LineValues,
    Mask,
    RowNumbers,
    last_known,
    only_where,
    previous,
)


def batch_by_time(begins_s: LineValues, ends_s: LineValues) -> tuple[LineValues, Mask]:
    """Each request's batch while it generated, and whether another one joined it meanwhile.

    The mean is harmonic, so the requests' times over their batches add up to the busy time.
    """
    batch, was_joined = np.full(len(ends_s), np.nan), np.zeros(len(ends_s), bool)
    if not (is_known := ends_s > begins_s).any():
        return batch, was_joined
    begins_s, ends_s = begins_s[is_known], ends_s[is_known]
    times_s = np.unique([begins_s, ends_s])
    first, last = np.searchsorted(times_s, [begins_s, ends_s])
    begun, ended = (np.cumsum(np.bincount(at, minlength=len(times_s))) for at in (first, last))
    share_s = np.cumsum(np.append(0, np.diff(times_s) / np.maximum(begun - ended, 1)[:-1]))
    batch[is_known] = np.round((ends_s - begins_s) / (share_s[last] - share_s[first]), 3)
    was_joined[is_known] = begun[last - 1] > begun[first]
    return batch, was_joined


def batch_by_order(
    slot: LineValues, is_launch: Mask, starts: LineValues, ends: RowNumbers
) -> tuple[LineValues, Mask]:
    """The same for a log without times, where ends and launches took turns while the request ran.

    Each line either launches a request in its slot or shows that slot to be done. `ends` are the
    lines that end the requests, and `starts` counts the server's starts.
    """
    own = starts * (slot.max() + 1) + slot
    is_busy = is_launch.astype(float)
    was_busy = previous(is_busy, own)
    was_busy_at_first = np.isnan(was_busy) & ~is_launch
    change = is_busy - np.nan_to_num(was_busy) - was_busy_at_first
    by_start = pd.DataFrame({"change": change, "at_first": was_busy_at_first}).groupby(starts)
    busy = np.asarray(by_start["change"].cumsum() + by_start["at_first"].transform("sum"), float)
    follows_launch = is_launch & (last_known(only_where(change != 0, change)) > 0)

    def meanwhile(happens: Mask) -> Mask:
        so_far = np.cumsum(happens, dtype=float)
        return np.asarray(so_far[ends] > previous(so_far, own)[ends])

    busy_at_launch = previous(only_where(is_launch, busy), own)[ends]
    is_steady = (busy_at_launch == busy[ends] + 1) & ~meanwhile(follows_launch)
    return only_where(is_steady, busy_at_launch), meanwhile(is_launch)
