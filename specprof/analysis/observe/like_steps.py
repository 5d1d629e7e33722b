"""Which traced steps stand for each step: itself if it was traced, or else its likes."""

from __future__ import annotations

from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.timed import mean_context
from specprof.analysis.observe.traced_steps import positions

LIKE_OCTAVES = 1.0  # in the tokens of the forward pass, which set the size of the messages
BATCH_OCTAVE = 1e-4  # so small that the batch only chooses between equal numbers of tokens
WINDOW_GAP_STEPS = 20  # like steps that are further apart belong to different windows
MOST_STEPS_A_GROUP = 200
UNKNOWN_GROWTH = 0.5  # halfway between constant and in proportion to the tokens
LEAST_SPAN_OCTAVES = 0.5  # of the traced loads, for them to show how a time grows
TIMES = ["calls", "total_ns", "transfer_ns"]
KINDS = ["op", "phase", "bytes", "bytes_derived", "is_fused", "ranks_missing"]


class LikeSteps:
    """The likes are a window's steps of the same graph mode and nearest load, nearest in time.

    They are of the step's own replica, unless that has none.
    """

    def __init__(self, steps: pd.DataFrame, traced: pd.DataFrame, share_numbers: bool) -> None:
        """Both are in order. Without `share_numbers`, no step can be a traced one."""
        self._steps, self._traced = steps, traced
        self._own = positions(traced, steps) if share_numbers else np.full(len(steps), -1)
        self.is_traced = self._own >= 0

        by = "batch" if steps["tokens"].hasnans or traced["tokens"].hasnans else "tokens"
        wanted, self._octaves = _octaves(steps[by]), _octaves(traced[by])
        wanted_place = wanted + BATCH_OCTAVE * _octaves(steps["batch"])
        place = self._octaves + BATCH_OCTAVE * _octaves(traced["batch"])
        wanted_mode, mode = (f["graph_mode"].cat.codes.to_numpy() for f in (steps, traced))
        wanted_replica, replica = (np.nan_to_num(floats(f["replica"])) for f in (steps, traced))
        cells = pd.DataFrame({"mode": mode, "replica": replica, "place": place})
        cell = cells.groupby(list(cells)).ngroup()
        like = np.zeros(len(steps), np.intp)
        self.is_same_mode = np.ones(len(steps), bool)
        for code, number in product(np.unique(wanted_mode), np.unique(wanted_replica)):
            chosen = (wanted_mode == code) & (wanted_replica == number)
            fits = (mode == code) | (mode < 0) | (code < 0)
            self.is_same_mode[chosen] = fits.any()
            choices = (fits & (replica == number), fits, np.ones_like(fits))  # the best first
            offered = np.flatnonzero(next(each for each in choices if each.any()))
            like[chosen] = offered[_nearest(place[offered], wanted_place[chosen])]

        # Each cell's steps get a stretch of one line, far from the other cells'.
        cell_steps = 4 * (int(max(steps["step"].max(), traced["step"].max())) + WINDOW_GAP_STEPS)
        cell_starts = cell.to_numpy(float) * cell_steps
        when = cell_starts + floats(traced["step"])
        self._group_of_traced = _groups(when)
        self._group = self._group_of_traced[
            _nearest(when, cell_starts[like] + floats(steps["step"]))
        ]
        self._group_steps = np.bincount(self._group_of_traced)

        apart_octaves = np.where(self.is_traced, 0, wanted - self._octaves[like])
        self.load_ratio: Floats = 2**apart_octaves  # of each step's tokens to its likes'
        self.is_like = self.is_traced | (self.is_same_mode & (abs(apart_octaves) <= LIKE_OCTAVES))
        their_context = self.times(mean_context(traced).to_frame("context"))["context"]
        self.context_ratio = floats((mean_context(steps) / their_context).fillna(1))

    def times(self, traced_times: pd.DataFrame) -> pd.DataFrame:
        """From a row for each traced step to one for each step, at the likes' load."""
        columns = {}
        for name in traced_times:
            values = floats(traced_times[name])
            means = np.bincount(self._group_of_traced, values) / self._group_steps
            columns[name] = np.where(self.is_traced, values[self._own], means[self._group])
        return pd.DataFrame(columns, index=self._steps.index)

    def sums(self, traced_sums: pd.DataFrame) -> pd.DataFrame:
        """Each step's collectives, with the times at the likes' load and the sizes at its own."""
        rows = positions(self._traced, traced_sums)
        sums = traced_sums[["step", *KINDS, *TIMES]].assign(bytes=floats(traced_sums["bytes"]))
        sums, rows = sums[rows >= 0], rows[rows >= 0]
        own = sums[np.isin(rows, self._own)]
        others = pd.DataFrame({"step": self._steps["step"].to_numpy(), "group": self._group})
        others = others.assign(load_ratio=self.load_ratio)[~self.is_traced]
        sums = sums.assign(group=self._group_of_traced[rows])
        sums = sums[sums["group"].isin(others["group"].unique())]
        means = sums.groupby(["group", *KINDS], observed=True, dropna=False)[TIMES].sum()
        means = means.div(self._group_steps[means.index.get_level_values("group")], axis=0)
        carried = others.merge(means.reset_index(), on="group")
        carried["bytes"] *= carried["load_ratio"]
        return pd.concat([own, carried[own.columns]], ignore_index=True)

    def growth(self, traced_ns: Floats) -> float:
        """The power of the tokens with which the traced steps show that time to grow, 0 to 1."""
        is_known = traced_ns > 0
        octaves = self._octaves[is_known]
        if not len(octaves) or np.ptp(octaves) < LEAST_SPAN_OCTAVES:
            return UNKNOWN_GROWTH
        return float(np.clip(np.polyfit(octaves, np.log2(traced_ns[is_known]), 1)[0], 0, 1))


def _octaves(counts: pd.Series) -> Floats:
    return np.asarray(np.log2(np.maximum(floats(counts), 1)))


def _nearest(offered: Floats, wanted: Floats) -> NDArray[np.intp]:
    """For each wanted value, a position in `offered`."""
    values, firsts = np.unique(offered, return_index=True)
    return firsts[np.searchsorted((values[1:] + values[:-1]) / 2, wanted)]


def _groups(when: Floats) -> NDArray[np.intp]:
    """Numbers for the runs of values that lie close together."""
    order, at = np.argsort(when), np.arange(len(when))
    begins_run = np.diff(when[order], prepend=-np.inf) > WINDOW_GAP_STEPS
    in_run = at - np.maximum.accumulate(at * begins_run)
    groups = np.empty(len(when), np.intp)
    groups[order] = np.cumsum(in_run % MOST_STEPS_A_GROUP == 0) - 1
    return groups
