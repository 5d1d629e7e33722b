"""What an n-gram lookup would draft at each token of some traffic, and how much of it is right.

The completions are known, so a draft depends only on where its step starts. Every possible start
is therefore worked out at once, and the steps really taken are picked out afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.model.traffic import Ints, Traffic

Lengths = NDArray[np.uint8]  # of drafts; small, to stay in the CPU's cache
NO_MATCH = -1


class NgramSizes(NamedTuple):
    """The longest n-gram in this range that has occurred before is the one that drafts."""

    least: int
    most: int


class LookupRule(NamedTuple):
    takes_latest: bool  # of an n-gram's earlier occurrences; otherwise the earliest
    pads: bool  # a short or missing draft is filled up with the last token, and verified


class Drafts(NamedTuple):
    """For each start, the longest draft. A shorter one is a prefix of it."""

    found_tokens: Lengths  # without padding
    right_tokens: Lengths


class NgramIndex:
    """For each start, where its n-grams occurred before.

    A start is a completion token that a decode step could emit first.
    """

    def __init__(self, traffic: Traffic, rule: LookupRule, sizes: Collection[NgramSizes]) -> None:
        self._tokens, self._rule = traffic.tokens, rule
        lengths = np.diff(traffic.sequence_ends, prepend=np.int32(0))
        self._sequence_end = np.repeat(traffic.sequence_ends, lengths)
        self._sequence_start = self._sequence_end - np.repeat(lengths, lengths)

        # A completion's first token comes from prefill.
        decoded = np.maximum(traffic.completion_ends - traffic.completion_starts - 1, 0)
        self.request = np.repeat(np.arange(traffic.requests, dtype=np.int32), decoded)
        before = (np.cumsum(decoded) - decoded).astype(np.int32)
        self.tokens_done = np.arange(len(self.request), dtype=np.int32) - before[self.request] + 1
        self._starts = traffic.completion_starts[self.request] + self.tokens_done
        left = traffic.completion_ends[self.request] - self._starts
        self.tokens_left = np.minimum(left, 255).astype(np.uint8)  # more than any draft has

        wanted = {size for each in sizes for size in range(each.least, each.most + 1)}
        self._sources = {
            size: self._sources_among(places, is_first)
            for size, places, is_first in self._repeats(max(wanted))
            if size in wanted
        }

    def drafts(self, sizes: NgramSizes, is_shared: bool, most_tokens: int) -> Drafts:
        tokens, starts = self._tokens, self._starts
        source = self._sources[sizes.least][is_shared]
        for size in range(sizes.least + 1, sizes.most + 1):
            longer = self._sources[size][is_shared]
            source = np.where(longer == NO_MATCH, source, longer)
        known_end = np.minimum(self._sequence_end.take(source), starts) if is_shared else starts
        found = np.minimum(known_end - source, most_tokens).astype(np.uint8) * (source != NO_MATCH)

        checkable = np.minimum(most_tokens if self._rule.pads else found, self.tokens_left)
        right, alive = np.zeros_like(found), np.flatnonzero(checkable)
        for depth in range(most_tokens):
            at, copied = starts.take(alive), source.take(alive) + depth
            if self._rule.pads:
                copied = np.where(depth < found.take(alive), copied, at - 1)
            alive = alive.compress(tokens.take(copied) == tokens.take(at + depth))
            right[alive] = depth + 1
            alive = alive.compress(checkable.take(alive) > depth + 1)
        return Drafts(found, right)

    def _repeats(self, most: int) -> Iterator[tuple[int, Ints, NDArray[np.bool_]]]:
        """For each size, the places that follow an n-gram: grouped by it, and rising in a group.

        Each size splits the groups of the one before, so there is no hash that could collide.
        """
        places = np.arange(len(self._tokens), dtype=np.int32)
        groups = np.zeros(len(places), np.int64)
        for size in range(1, most + 1):
            fits = places - size >= self._sequence_start.take(places)
            places = places[fits]
            keys = groups[fits] << 32 | self._tokens.take(places - size)
            order = np.argsort(keys, kind="stable")
            places, is_first = places.take(order), np.diff(keys.take(order), prepend=-1) != 0
            is_alone = is_first & np.roll(is_first, -1)
            places, is_first = places[~is_alone], is_first[~is_alone]
            yield size, places, is_first
            groups = np.cumsum(is_first)

    def _sources_among(self, places: Ints, is_first: NDArray[np.bool_]) -> tuple[Ints, Ints]:
        """Where each start's draft is copied from: in its own sequence, and in any so far."""
        previous = np.where(is_first, NO_MATCH, np.roll(places, 1))
        has_own = previous >= self._sequence_start.take(places)
        own = previous
        if not self._rule.takes_latest:
            own = places[np.maximum.accumulate(np.where(has_own, 0, np.arange(len(places))))]

        def at_starts(otherwise: Ints | int) -> Ints:
            sources = np.full(len(self._tokens), NO_MATCH, np.int32)
            sources[places] = np.where(has_own, own, otherwise)
            return np.asarray(sources.take(self._starts))

        return at_starts(NO_MATCH), at_starts(previous)


def steps_taken(advances: Lengths) -> NDArray[np.intp]:
    """The indices reached from 0, where index i leads to i + advances[i].

    A loop over the steps would be slow. So the indices are cut into blocks, which are crossed
    together: first from every place at which one could be entered, and then from the right one.
    """
    count = len(advances)
    depth = math.isqrt(count) // 4 | 1  # odd, since a power of two transposes slowly
    blocks = -(-count // depth)
    padded = np.pad(advances, (0, blocks * depth - count), "edge")
    rows = np.ascontiguousarray(padded.reshape(blocks, depth).T)

    overshoots = np.arange(advances.max(), dtype=np.uint8)[:, None].repeat(blocks, axis=1)
    for row in rows:
        _pass_one(overshoots, row)
    entries = [0]
    for block in range(blocks - 1):
        entries.append(overshoots.item(entries[-1], block))
    to_skip = np.array(entries, np.uint8)
    is_taken = np.array([_pass_one(to_skip, row) for row in rows])
    return np.flatnonzero(is_taken.T.ravel()[:count])


def _pass_one(to_skip: Lengths, advances: Lengths) -> NDArray[np.bool_]:
    """Move each walker on by one index. Returns which of them took a step there."""
    is_taken: NDArray[np.bool_] = to_skip == 0
    to_skip += is_taken.view(np.uint8) * advances
    to_skip -= 1
    return is_taken
