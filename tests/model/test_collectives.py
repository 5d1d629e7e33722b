"""Matching a collective across ranks by its order, and telling transfer from waiting."""

from collections import defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.model.collectives import Matches, match_calls


def match(*calls, fewest_ranks=0):
    """Each call is a series, a rank and a duration."""
    columns = np.array(calls, np.int64).reshape(-1, 3).T
    found = match_calls(*columns, np.full(len(calls), fewest_ranks))
    return Matches(*(values.tolist() for values in found))


def test_transfer_is_the_shortest_duration_whichever_rank_is_late():
    found = match((0, 0, 900), (0, 0, 20), (0, 1, 10), (0, 1, 700))
    assert found == Matches([0, 1, 0, 1], [2] * 4, [10, 20, 10, 20], [False] * 4)


def test_each_series_is_matched_apart_however_a_rank_interleaves_them():
    found = match((7, 1, 50), (-7, 1, 6), (-7, 0, 5), (7, 0, 60), (9, 2, 1))
    assert (found.transfer_ns, found.ranks) == ([50, 5, 5, 50, 1], [2, 2, 2, 2, 1])


def test_where_a_rank_lacks_a_call_that_series_alone_is_unmatched():
    found = match((0, 0, 9), (0, 0, 8), (0, 1, 1), (1, 0, 5), (1, 1, 4))
    assert found.is_unmatched == [True, True, True, False, False]
    assert (found.transfer_ns, found.ranks) == ([9, 8, 1, 4, 4], [1, 1, 1, 2, 2])


def test_so_is_a_series_on_fewer_ranks_than_it_must_have():
    calls = ((0, 0, 9), (0, 1, 1))
    assert match(*calls, fewest_ranks=2).transfer_ns == [1, 1]
    assert match(*calls, fewest_ranks=3) == Matches([0, 1], [1, 1], [9, 1], [True, True])


def test_no_calls_give_no_matches():
    assert match() == Matches([], [], [], [])


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 2), st.integers(0, 99)), max_size=12))
def test_it_agrees_with_a_plain_loop(calls):
    rows = defaultdict(lambda: defaultdict(list))
    for row, (series, rank, _) in enumerate(calls):
        rows[series][rank].append(row)
    expected = []
    for row, (series, rank, duration_ns) in enumerate(calls):
        by_rank = [own for _, own in sorted(rows[series].items())]
        if len(set(map(len, by_rank))) > 1:
            expected.append((row, 1, duration_ns, True))
        else:
            same = [own[rows[series][rank].index(row)] for own in by_rank]
            expected.append((same[0], len(same), min(calls[at][2] for at in same), False))
    assert list(zip(*match(*calls), strict=True)) == expected
