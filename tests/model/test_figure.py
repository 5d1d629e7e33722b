"""Arithmetic on figures keeps their marks, and nothing drops them by accident."""

import operator

import pytest

from specprof.explain.figures import PROSE, SIGNS, shown
from specprof.model.figure import Absent, Bound, Known, measured
from specprof.model.reasons import Why

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.truediv]
GUESS, LACKING = Known(2.0, Why.MODEL_SHAPE()), Absent(Why.NO_DRAFT())
AT_MOST, AT_LEAST = (measured(2.0).bounded(bound) for bound in (Bound.AT_MOST, Bound.AT_LEAST))


@pytest.mark.parametrize("other", [5.0, measured(5.0)], ids=["number", "figure"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_origin_and_absence_are_carried_from_either_side(operation, other):
    assert operation(GUESS, other) == Known(operation(2.0, 5.0), GUESS.estimated_from)
    assert operation(other, GUESS) == Known(operation(5.0, 2.0), GUESS.estimated_from)
    assert operation(LACKING, other) == operation(other, LACKING) == LACKING
    assert not operation(measured(2.0), other).is_estimate


@pytest.mark.parametrize("other", [5.0, -5.0, measured(5.0), measured(-5.0)], ids=repr)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_bound_still_holds_the_truth(operation, other):
    for order in (1, -1):
        found = operation(*[AT_MOST, other][::order])
        truth = operation(*[measured(1.5), other][::order])
        assert found.bound is (Bound.AT_MOST if truth.value < found.value else Bound.AT_LEAST)


def test_bounds_that_pull_both_ways_leave_an_estimate():
    assert Known(0, None, Bound.AT_MOST) == AT_MOST - AT_LEAST
    assert Known(4, Why.OPPOSED_BOUNDS()) == AT_MOST + AT_LEAST
    assert Known(1, Why.OPPOSED_BOUNDS()) == AT_MOST / AT_MOST


def test_an_interval_follows_plain_numbers_only():
    figure = measured(2.0).within((1.0, 4.0))
    assert (10 - figure * 2).interval == (2, 8)
    assert (figure / figure).interval is None


@pytest.mark.parametrize("figure", [GUESS, LACKING])
@pytest.mark.parametrize("use", [float, bool, round, "{}".format, "{:.2f}".format, lambda f: f < 1])
def test_no_figure_passes_for_a_number(use, figure):
    with pytest.raises(TypeError):
        use(figure)


def test_there_is_no_default_origin():
    with pytest.raises(TypeError):
        Known(1.0)


def test_the_text_has_every_mark():
    figure = GUESS.bounded(Bound.AT_MOST).within((1.0, 3.0))
    assert shown(figure, ".1f", " ms", with_interval=True) == "at most 2.0 ms [1.0, 3.0], estimated"
    assert shown(figure, ".1f", " ms", PROSE) == "at most an estimated 2.0 ms"
    assert shown(figure, ".1f", notation=SIGNS) == "at most ~2.0"
    assert shown(LACKING, ".1f", " ms") == "not measured"


def test_a_zero_does_not_hide_which_way_a_divisor_pulls():
    assert measured(0.0).bounded(Bound.AT_LEAST) / AT_MOST == Known(0, None, Bound.AT_LEAST)
