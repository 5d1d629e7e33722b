"""A step's result in an engine's own numbers, from which that engine's `counts.py` counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from specprof.collectors.channel.messages import Counts, TrialLabel, plausible, split_record
from specprof.collectors.probe.ring import WORD_BYTES
from specprof.collectors.probe.step_records import RESULT_FIELDS
from specprof.records import REQUEST_FIELDS


class Tally(NamedTuple):
    """What the copies of one step come to. The fields are those of `Counts`."""

    kind: int
    batch: int
    tokens: int
    context_tokens: int
    rows: list[int]  # REQUEST_FIELDS for each request that decoded
    waiting: int
    kv_permille: int
    notice: str = ""  # of a doubt about them


# Takes the copies and the server's method. It raises ValueError where they make no sense.
CopyCounter = Callable[[bytes, str], Tally]


class Copies(NamedTuple):
    record: bytes
    trial: TrialLabel | None

    def counted(self, counter: CopyCounter, method: str) -> tuple[Counts, str]:
        """Also gives the tally's notice."""
        result, copies = split_record(self.record, RESULT_FIELDS)
        shape = counter(copies, method)._asdict()
        try:
            requests = np.array(shape.pop("rows"), np.int64).reshape(-1, len(REQUEST_FIELDS))
        except OverflowError:
            raise ValueError("a step's counts are impossible") from None
        notice = shape.pop("notice")
        return plausible(Counts(**result, **shape, requests=requests, trial=self.trial)), notice


def split_copies(copies: bytes, names: Sequence[str]) -> tuple[SimpleNamespace, bytes]:
    """Each column by its name, as a list. Also gives the bytes that follow the last."""
    words = np.frombuffer(copies, np.int64).tolist()
    columns, end = {}, 0
    for name in names:
        start = end + 1
        if start > len(words) or not start <= (end := start + words[end]) <= len(words):
            raise ValueError("a step's copies are cut short")
        columns[name] = words[start:end]
    return SimpleNamespace(**columns), copies[end * WORD_BYTES :]


def in_rows(column: list[int], width: int) -> list[tuple[int, ...]]:
    return list(zip(*[iter(column)] * width, strict=True))


def as_dict(column: list[int]) -> dict[int, int]:
    return dict(zip(column[::2], column[1::2], strict=True))
