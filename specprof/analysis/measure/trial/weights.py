"""How much of the text each of a trial's steps stands for.

Every arm gets as many steps in easy text as the others, although a server with long drafts would
be through it in fewer. So pooled steps flatter long drafts, by 10 to 17% in simulations. Here an
arm's steps in a stretch of a request are scaled up to all the tokens of that stretch.
"""

from __future__ import annotations

import pandas as pd

# A whole request is too long, since its text can go from hard to easy, as when it starts to quote.
ROUNDS_A_STRETCH = 2


def weighted_rows(requests: pd.DataFrame, decoded: pd.DataFrame) -> pd.DataFrame:
    """The requests' rows in settled steps, with `tokens`, `delivered` and their `weight`."""
    rows = requests[["step", "request", "accepted", "delivered"]].merge(
        decoded[["step", "round", "length", "is_settled"]], on="step"
    )
    first_round = rows.groupby("request")["round"].transform("min")
    rows["stretch"] = (rows["round"] - first_round) // ROUNDS_A_STRETCH
    rows["tokens"] = 1.0 + rows["accepted"]
    rows["whole"] = rows.groupby(["request", "stretch"])["tokens"].transform("sum")
    rows = rows[rows["is_settled"] == 1]

    in_arm = rows.groupby(["request", "stretch", "length"])["tokens"]
    steps, mean = in_arm.transform("size"), in_arm.transform("mean")
    # One over a mean of few steps is too large, by about their relative variance over their number.
    spread = (in_arm.transform("var") / mean**2).groupby(rows["length"]).transform("mean")
    correction = 1 + spread.fillna(0) / steps
    return rows.assign(
        tokens=rows["tokens"] * correction,
        delivered=rows["delivered"] * correction,
        weight=rows["whole"] / (steps * mean * correction),
    )
