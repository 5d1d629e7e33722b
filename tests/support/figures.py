"""Getting at the figures of a result, wherever in it they are."""

from dataclasses import fields, is_dataclass, replace

import numpy as np

from specprof.analysis.observe.observations import Observations
from specprof.analysis.series.history import Slices
from specprof.model.figure import Column, Known

FACTOR = 1.0731  # small enough to change no layout, and enough to change every printed figure


def values(figures):
    return {name: figure.value for name, figure in figures.items()}


def nudged(item, is_chosen, factor=FACTOR):
    """A copy in which each chosen figure has another value, and all else is the same."""
    if isinstance(item, Known):
        if not is_chosen(item):
            return item
        return item + 7 if isinstance(item.value, int) else item * factor
    if isinstance(item, Column):
        if not is_chosen(Known(1, item.estimated_from, item.bound)):
            return item
        is_all = item.estimated_rows is None or is_chosen(Known(1, None, item.bound))
        return replace(
            item, values=item.values * np.where(is_all or item.estimated_rows, factor, 1)
        )
    if isinstance(item, Slices):
        return replace(item, above=item.above * factor) if is_chosen(item.whole) else item
    if isinstance(item, dict):
        return {key: nudged(value, is_chosen, factor) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(nudged(each, is_chosen, factor) for each in item)
    if is_dataclass(item) and not isinstance(item, Observations):
        names = (field.name for field in fields(item) if field.init)
        return replace(
            item, **{name: nudged(getattr(item, name), is_chosen, factor) for name in names}
        )
    return item


def leaves(tree, path=""):
    """Each value of some JSON, with its path as `estimated` and `not_measured` give it."""
    if isinstance(tree, dict):
        for key, item in tree.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(tree, list):
        for item in tree:
            yield from leaves(item, f"{path}[]")
    else:
        yield path.removesuffix("[]"), tree
