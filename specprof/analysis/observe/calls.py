"""Single collectives, each with the part of its duration that was transfer."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.model.collectives import match_calls
from specprof.recording.reader import Recording

MOST_CALLS = 60_000  # over all ranks: what a refresh can afford to go through


def latest_traced_calls(recording: Recording) -> pd.DataFrame:
    """Of continuous kernels, whole steps at the end; the sums go back further. Otherwise all."""
    calls = recording.traced_calls
    if not recording.facts.has_continuous_kernels or calls.empty:
        return calls
    first = int(calls["step"].iloc[-MOST_CALLS:].min())
    return calls.iloc[int(calls["step"].searchsorted(first)) :]


def matched_calls(recording: Recording, steps: range) -> pd.DataFrame:
    """Rows of `collectives` with `transfer_ns`, the shortest duration in the group.

    Steps in which the ranks of a group made different numbers of calls are left out.
    """
    calls = recording.rows("collectives", steps)
    series = np.asarray(calls.groupby(["step", "group"], sort=False).ngroup(), np.int64)
    found = match_calls(series, calls["rank"].to_numpy(), calls["duration_ns"].to_numpy())
    calls = calls.assign(transfer_ns=found.transfer_ns)
    return calls[~calls["step"].isin(calls["step"][found.is_unmatched])]
