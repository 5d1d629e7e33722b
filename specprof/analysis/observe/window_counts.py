"""How good the proposer is, from totals over windows. Counts are pooled, and never averaged."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.drafters import DrafterTotal, drafter_totals
from specprof.analysis.observe.runs import own_rows, own_windows
from specprof.model.facts import DEEPEST_DRAFT
from specprof.recording.reader import Recording

PPM = 1e6
COUNTS = ("request_steps", "drafts", "drafted", "accepted", "delivered")


def window_acceptance(recording: Recording) -> Acceptance:
    facts, windows = recording.facts, own_windows(recording)
    if windows.empty:
        return Acceptance(draft_depth=facts.draft_depth)
    rows = windows[windows["is_total"] == 1] if (windows["is_total"] == 1).any() else windows
    counted = rows[rows["accepted"].notna()]
    totals = {
        name: None if counted.empty or counted[name].hasnans else round(counted[name].sum())
        for name in COUNTS
    }
    printed = rows[rows["accept_length_ppm"].notna()]
    speculating = bool(facts.method or len(printed) or rows[list(COUNTS[1:4])].sum().sum())
    speculating |= bool(windows["verify_ns"].notna().any())
    speculating |= facts.source == "log" and counted.empty  # a line of plain decoding counts zero
    tokens_per_step = _pooled(rows, "accepted", "request_steps", plus=1)
    accept_length = _pooled(rows, "accepted", "drafts", plus=1)
    if accept_length is None and len(printed):
        weights = weights_of(printed).fillna(1).clip(lower=1)
        accept_length = float(np.average(printed["accept_length_ppm"], weights=weights)) / PPM
        if tokens_per_step is None and "tokens_per_step" not in facts.absent:
            tokens_per_step = accept_length  # the engine drafts in every step
    could_always_draft = (totals["drafted"] or 0) >= (totals["request_steps"] or math.inf)
    is_bound = accept_length is None and could_always_draft
    shares = _by_position(recording, windows)
    return Acceptance(
        request_steps=totals["request_steps"],
        drafts=totals["drafts"],
        drafted=totals["drafted"],
        accepted=totals["accepted"],
        delivered=totals["delivered"],
        speculating=speculating,
        draft_depth=facts.draft_depth,
        tokens_per_step=tokens_per_step if speculating else 1.0,
        accept_length=tokens_per_step if is_bound else accept_length,
        coverage=_coverage(recording, rows),
        by_position=shares,
        accept_length_is_lower_bound=is_bound,
        least_depth=_least_depth(rows, shares),
        seen_steps=float(weights_of(rows).fillna(rows["drafts"]).sum()),
    )


def window_drafters(recording: Recording) -> dict[str, DrafterTotal] | None:
    rows = own_rows(recording.window_drafters, own_windows(recording))
    names = rows["drafter"].map(dict(enumerate(recording.facts.drafters)))
    return drafter_totals(rows.assign(drafter=names))


def weights_of(windows: pd.DataFrame) -> pd.Series:
    """Their request steps, counted or assumed."""
    return windows["request_steps"].fillna(windows["assumed_request_steps"])


def tokens_per_step_of(windows: pd.DataFrame) -> pd.Series:
    counted = 1 + windows["accepted"] / windows["request_steps"].where(windows["request_steps"] > 0)
    printed = (windows["accept_length_ppm"] / PPM).where(weights_of(windows).notna())
    return counted.fillna(printed).mask(windows["accepted"] == 0, 1.0)


def _pooled(rows: pd.DataFrame, part: str, whole: str, plus: float = 0) -> float | None:
    both = rows[[part, whole]].dropna()
    total = float(both[whole].sum())
    return plus + float(both[part].sum()) / total if total > 0 else None


def _coverage(recording: Recording, rows: pd.DataFrame) -> float | None:
    """Where drafts may be padded, the source says that it cannot tell."""
    if "coverage" in recording.facts.absent:
        return None
    coverage = _pooled(rows, "drafts", "request_steps")
    return None if coverage is None else min(coverage, 1.0)


def _by_position(recording: Recording, windows: pd.DataFrame) -> list[float] | None:
    rows = own_rows(recording.window_positions, windows).dropna()
    rows = rows[(rows["position"] < DEEPEST_DRAFT) & (rows["weight"] > 0)]
    if rows.empty:
        return None
    reached = np.bincount(rows["position"].astype(int), rows["share_ppm"] * rows["weight"])
    drafts = rows.drop_duplicates("window")["weight"].sum()
    return [min(float(share), 1.0) for share in reached / drafts / PPM]


def _least_depth(rows: pd.DataFrame, shares: list[float] | None) -> int:
    """A draft is at least as long as what was accepted of it."""
    lengths = [
        rows["accepted"] / rows["drafts"].fillna(rows["request_steps"]).clip(lower=1),
        rows["accept_length_ppm"] / PPM - 1,
    ]
    longest = max(float(each.fillna(0).max()) for each in lengths)
    return min(max(math.ceil(longest - 1e-6), len(shares or ()), 1), DEEPEST_DRAFT)
