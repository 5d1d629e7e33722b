"""Adding up a long log's like windows, so that it fits in memory."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.windows import Window
from specprof.records import WINDOW_TABLES

COLUMNS = WINDOW_TABLES["windows"][1:]
VALUES_OF = attrgetter(*COLUMNS)
LATEST, MOST_GROUPS = 200, 500  # the latest windows stay as they are
SUMS = [
    *("merged", "steps", "request_steps", "assumed_request_steps"),
    *("drafts", "drafted", "accepted", "delivered"),
]
SAME = ["is_total", "holds_prefill", "graph_mode", "replica"]
SIMILAR = {"running": 4, "step_ns": 4, "context_tokens": 1, "kv_permille": 3}  # cells an octave


def with_like_merged(windows: list[Window]) -> list[Window]:
    """Totals and pooled means stay as they were, but a merged window has no time."""
    if len(windows) <= LATEST + MOST_GROUPS:
        return windows
    older = pd.DataFrame(np.array(list(map(VALUES_OF, windows[:-LATEST])), float), columns=COLUMNS)
    older = older.drop(columns=["at_ns", "run"]).dropna(axis="columns", how="all")
    group = _groups(older)
    counts = older.reindex(columns=["request_steps", "assumed_request_steps"])
    request_steps = counts.assign(least=older["merged"] / 1000).max(axis="columns")
    steps = request_steps / older.reindex(columns=["running"])["running"].fillna(1).clip(lower=1)

    columns: dict[str, NDArray[Any]] = {}
    for name in older.columns:
        if name in SUMS:
            columns[name] = np.bincount(group, older[name])
            continue
        weights = request_steps if name == "accept_length_ppm" else steps
        mean = np.bincount(group, older[name] * weights) / np.bincount(group, weights)
        columns[name] = mean.round() if name in SAME else mean
    merged = pd.DataFrame(columns).astype(object)
    rows = merged.where(merged.notna(), None).to_dict("records")
    return [Window(**{str(k): v for k, v in row.items()}) for row in rows] + windows[-LATEST:]


def _groups(windows: pd.DataFrame) -> NDArray[np.intp]:
    """Windows of a group lack the same values, and have about the same load and step time."""
    kind = windows.isna().assign(has_no_drafts=windows.get("drafts") == 0)
    kind = kind.loc[:, kind.any()]
    for fineness in (1, 0.5, 0.25, 0):
        keys = {name: windows[name] for name in SAME[: None if fineness else -1] if name in windows}
        for name in SIMILAR.keys() & set(windows):
            keys[name] = np.round(np.log2(windows[name].clip(lower=1)) * SIMILAR[name] * fineness)
        table = pd.concat([kind, pd.DataFrame(keys).fillna(-1)], axis="columns", ignore_index=True)
        group, distinct = pd.factorize(pd.util.hash_pandas_object(table, index=False))
        if len(distinct) <= MOST_GROUPS:
            break
    return group
