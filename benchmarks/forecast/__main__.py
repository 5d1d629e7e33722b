"""Scores the forecast of draft lengths on public GPU sweeps, beside Leviathan's formula.

It also fits the priors to all the sweeps, for `lengths/priors.py`. usage: [SWEEPS.json]
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.forecast.drafting import drafting_scores
from benchmarks.forecast.fitting import fit_priors
from benchmarks.forecast.lookups import lookup_errors
from benchmarks.forecast.other_loads import other_load_errors
from benchmarks.forecast.scoring import GIVEN, left_out_scores
from benchmarks.forecast.sweeps import SWEEPS, read_sweeps


def errors(values):
    """The median, the 90th percentile and the worst."""
    return "{:.1%} | {:.1%} | {:.0%}".format(*np.percentile(values, (50, 90, 100)))


def main(path):
    sweeps = read_sweeps(path)
    print("| Given | Model | Predictions | Median | 90th | Worst | Held | Range | Near the best |")
    print(f"|{'---|' * 9}")
    for given, found in left_out_scores(sweeps, fit_priors).items():
        ranges = f"{np.mean(found.is_held):.0%} | ±{np.median(found.widths):.0%}"
        ours = f"{errors(found.errors)} | {ranges} | {np.mean(found.is_near_best):.0%}"
        print(f"| {given} | specprof | {len(found.errors)} | {ours} |")
        if GIVEN[given][1]:  # the formula needs the plain step
            near_best = f"{np.mean(found.leviathan_is_near_best):.0%}"
            print(f"| | Leviathan | | {errors(found.leviathans_errors)} | | | {near_best} |")
    ours, theirs, is_held = np.array(list(lookup_errors())).T
    print(f"\n{len(ours)} lookups: {errors(ours)}, held {is_held.mean():.0%}")
    print(f"By one rate: {errors(theirs)}")
    ours, is_held = np.array(list(other_load_errors(sweeps))).T
    print(f"{len(ours)} at other loads: {errors(ours)}, held {is_held.mean():.0%}")
    for has_plain in (True, False):
        scores = drafting_scores(sweeps, has_plain)
        for name, found in zip(("untimed", "timed"), scores, strict=True):
            ranges = f"held {np.mean(found.is_held):.0%}, ±{np.median(found.widths):.0%}"
            print(f"Drafting {name}, {has_plain=}: {errors(found.errors)}, {ranges}")
    print(f"Fitted to all the sweeps: {fit_priors(sweeps)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else SWEEPS)
