"""Columns as plain floats, in which NaN is absent."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def floats(values: pd.Series) -> Floats:
    return values.to_numpy(float, na_value=np.nan)


def ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0))
