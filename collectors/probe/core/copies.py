"""Copying an engine's numbers in bulk. Its `counts.py` works out what they mean, in specprof.

An adapter hands over whole columns: lists, tuples, dicts or None. Each item becomes one word. A
number stays itself, None gives ABSENT, a text its hash, and anything that has a length that length.
A dict gives each key and then its value. No column may hold a token's id.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sized
from functools import lru_cache
from itertools import chain
from operator import index
from struct import Struct
from typing import Any

from specprof.collectors.probe.step_records import MIXER
from specprof.records import ABSENT


def copy(*columns: Any) -> bytes:
    """Each column's number of words, and then those. Bytes, as of an earlier copy, fill words."""
    return b"".join([_filled(each) if type(each) is bytes else _packed(each) for each in columns])


def fingerprint(by_name: dict[str, Any], numbers: Iterable[int], /) -> int:
    """Of the first name, the numbers, and how many names. Unlike `hash`, all processes agree."""
    value = 0
    for number in chain(next(iter(dict.keys(by_name)), "").encode(), numbers, [len(by_name)]):
        value = (value + index(_word(number)) + 1) * MIXER % 2**63
    return value


def _filled(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def _packed(column: Any) -> bytes:
    if isinstance(column, dict):
        column = chain.from_iterable(dict.items(column))  # as C reads a subclass
    items = () if column is None else column
    words = [each if type(each) is int else _word(each) for each in items]
    return packer(1 + len(words))(len(words), *words)


def _word(item: Any) -> Any:
    if type(item) is list:
        return len(item)
    if isinstance(item, str):
        return hash(item)
    if item is None:
        return ABSENT
    return len(item) if isinstance(item, Sized) else item


@lru_cache(maxsize=256)
def packer(word_count: int) -> Callable[..., bytes]:
    """For 64-bit words. It takes a fraction of the time that `array` does."""
    return Struct(f"{word_count}n").pack
