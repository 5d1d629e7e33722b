"""Made-up rows of `cpu_samples`."""

import numpy as np

from specprof.records import ABSENT, TABLES

S = 10**9


def cpu_samples(*samples):
    """Each has some of the columns. It lasts a second unless it says otherwise."""
    usual = {"step": 0, "duration_ns": S, "rank": 0, "replica": 0, "ran_ns": 0, "waited_ns": 0}
    rows = [[(usual | each).get(n, ABSENT) for n in TABLES["cpu_samples"]] for each in samples]
    return {"cpu_samples": [np.array(rows, np.int64)] if rows else []}
