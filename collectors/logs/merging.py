"""Adding up the like windows of a long log. Totals and pooled means stay as they were."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.records import WINDOW_TABLES

Table = NDArray[np.float64]
COLUMNS = WINDOW_TABLES["windows"][1:]
AT = {name: at for at, name in enumerate(COLUMNS)}
LATEST, MOST_GROUPS = 200, 500  # the latest windows stay as they are
SUMS = (
    *("merged", "steps", "request_steps", "assumed_request_steps"),
    *("drafts", "drafted", "accepted", "delivered"),
)
SAME = ("is_total", "holds_prefill", "graph_mode", "replica")
SIMILAR = {"running": 4, "step_ns": 4, "context_tokens": 1, "kv_permille": 3}  # cells an octave


def merged(table: Table) -> Table:
    if len(table) <= LATEST + MOST_GROUPS:
        return table
    older = np.asfortranarray(table[:-LATEST])
    group, count = _groups(older)
    request_steps = np.fmax(older[:, AT["request_steps"]], older[:, AT["assumed_request_steps"]])
    request_steps = np.fmax(request_steps, older[:, AT["merged"]] / 1000)
    steps = request_steps / np.fmax(older[:, AT["running"]], 1)
    result = np.empty((count, len(COLUMNS)))
    totals = [np.bincount(group, weights) for weights in (request_steps, steps)]
    for name, at in AT.items():
        if name in SUMS:
            result[:, at] = np.bincount(group, older[:, at])
        elif name == "accept_length_ppm":
            result[:, at] = np.bincount(group, older[:, at] * request_steps) / totals[0]
        else:
            result[:, at] = np.bincount(group, older[:, at] * steps) / totals[1]
    result[:, [AT[name] for name in SAME]] = result[:, [AT[name] for name in SAME]].round()
    result[:, AT["at_ns"]] = np.nan
    return np.concatenate([result, table[-LATEST:]])


def _groups(table: Table) -> tuple[NDArray[np.intp], int]:
    """Windows of a group lack the same values, and have about the same load and step time."""
    weights = np.random.default_rng(0).integers(1, 2**40, len(COLUMNS) * 2).astype(float)
    lacks = np.isnan(table)
    lacks[:, AT["at_ns"]] = False
    kind = (table[:, AT["drafts"]] == 0).astype(float)
    for at in np.flatnonzero(lacks.any(axis=0) & ~lacks.all(axis=0)):
        kind += lacks[:, at] * weights[at]
    for fineness in (1, 0.5, 0.25, 0):
        key = kind.copy()
        for name in SAME[: None if fineness else -1]:
            key += np.nan_to_num(table[:, AT[name]]) * weights[len(COLUMNS) + AT[name]]
        for name, cells in SIMILAR.items():
            cell = np.round(np.log2(np.fmax(table[:, AT[name]], 1)) * cells * fineness)
            key += cell * weights[len(COLUMNS) + AT[name]]
        group, keys = pd.factorize(key)
        if len(keys) <= MOST_GROUPS:
            break
    return group, len(keys)
