from collections import OrderedDict, deque

import numpy as np
import pytest

from specprof.collectors.probe.step_records import MIXER
from specprof.records import ABSENT, Phase
from tests.collectors.probe.core.bench import words


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (None, [0]),
        ([], [0]),
        ([7, -1, True, None, Phase.VERIFY, np.int32(9)], [6, 7, -1, 1, ABSENT, 2, 9]),
        (([5, 5], (), {1: 2}, b"abc", np.zeros(4), deque([1])), [6, 2, 0, 1, 3, 4, 1]),
        ({"a": [1, 2], 3: None}, [4, hash("a"), 2, 3, ABSENT]),
        (range(2), [2, 0, 1]),
        (np.array([4, 5]), [2, 4, 5]),
        (b"", []),
        (b"\1\0\0\0\0\0\0\0\2", [1, 2]),
    ],
    ids=range(9),
)
def test_a_column_becomes_words(bench, column, expected):
    assert words(bench.stamper.copy(column, [8])) == [*expected, 1, 8]


def test_a_long_column_keeps_every_number(bench):
    numbers = [2**63 - 1, -(2**63), *range(5000)]
    assert words(bench.stamper.copy([1], numbers)) == [1, 1, len(numbers), *numbers]


@pytest.mark.parametrize("column", [[1.5], [2**63], [object()], 5, {1: 1.5}, [np.array(3)]])
def test_what_is_no_word_is_refused_and_nothing_is_sent(bench, column):
    with pytest.raises(Exception, match=r"int|large|range|unsized"):
        bench.stamper.send_copies(1, range(200), column)
    assert bench.records() == []


def test_a_column_may_be_emptied_while_it_is_read(bench):
    class Emptier:
        def __len__(self):
            column.clear()
            return 4

    column = [Emptier(), *([n] for n in range(50))]
    assert words(bench.stamper.copy(column)) == [1, 4]


def test_a_fingerprint_mixes_the_first_name_the_numbers_and_the_count(bench):
    expected = 0
    for number in (0xC3, 0xA9, 5, -3, 2):
        expected = (expected + number + 1) * MIXER % 2**63
    assert bench.stamper.fingerprint({"é": 1, "b": 2}, [5, -3]) == expected
    assert bench.stamper.fingerprint({}, ()) == MIXER


def test_a_fingerprint_is_the_same_for_numpys_numbers(bench):
    fingerprint = bench.stamper.fingerprint
    assert fingerprint({"a": 1}, np.array([5, 6], np.int32)) == fingerprint({"a": 1}, [5, 6])


def test_a_subclass_of_dict_is_read_as_a_dict(bench):
    moved = OrderedDict(plain := {"a": 1, "b": 2})
    moved.move_to_end("a")
    assert bench.stamper.copy(moved) == bench.stamper.copy(plain)
    assert bench.stamper.fingerprint(moved, []) == bench.stamper.fingerprint(plain, [])
