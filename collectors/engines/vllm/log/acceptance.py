"""What follows from one of vLLM's `SpecDecoding metrics` lines, which does not count its drafts."""

from __future__ import annotations

import math
from typing import NamedTuple

from specprof.collectors.logs.load import ROUNDING
from specprof.collectors.logs.patterns import Values, numbers_in

SHARE_ROUNDING = 0.00051  # of three decimals
LEAST_EXACT_RATE = 10  # below it, two decimals leave the span vague


class Acceptance(NamedTuple):
    drafts: int | None
    drafted: int | None
    accepted: int | None
    length: float | None
    shares: list[float]  # empty where the list is missing or cut
    span_s: float | None  # all the time since the last such line, however long
    is_span_exact: bool


def read_acceptance(line: Values) -> Acceptance:
    drafted, accepted, length = line["drafted"], line["accepted"], line["length"]
    shares, rate = numbers_in(line["shares"]), line["drafted_rate"] or 0
    share_sum, slack = sum(shares), ROUNDING + SHARE_ROUNDING * len(shares)
    if length is not None and shares:
        length += abs(share_sum - length) <= slack  # the earliest lines left the bonus token out
        if abs(1 + share_sum - length) > slack:
            shares = []
    if not (line["has_rate"] or (length or 0) > 1):  # nothing shows that the list is whole
        shares = []

    drafts = None
    if shares and drafted and accepted is not None:
        fewest = math.ceil(drafted / len(shares))  # if all were of full length
        if (length or 0) > 1 + accepted / fewest + ROUNDING:  # it was cut among its zeros
            shares = []
        elif abs(accepted / fewest - share_sum) <= SHARE_ROUNDING * len(shares) or not share_sum:
            drafts = fewest
        else:
            drafts = max(round(accepted / share_sum), fewest)
    if drafts is None and accepted and (length or 0) > 1:
        drafts = round(accepted / (length - 1)) or None
    if length is None and shares:
        length = 1 + share_sum
    span_s = drafted / rate if drafted and rate else None
    return Acceptance(drafts, drafted, accepted, length, shares, span_s, rate >= LEAST_EXACT_RATE)
