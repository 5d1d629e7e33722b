"""The steps of a trial of draft lengths, which every ordinary figure leaves out."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from specprof.analysis.observe.timed import TimedSteps


@dataclass(frozen=True)
class TrialSteps:
    labels: pd.DataFrame  # the table `trial_steps`
    timed: TimedSteps  # its decode steps, at every length
    requests: pd.DataFrame  # the rows of all of its steps
