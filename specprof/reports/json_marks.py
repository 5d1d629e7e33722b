"""A tree of figures as JSON. One walk lists every figure's marks, so that none can be forgotten."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Figure, Known
from specprof.model.reasons import Reason, Why

# The origins of what no further recording would measure. They are listed apart, so that
# `estimated` is empty where all that can be measured was.
ALWAYS_ESTIMATED = (
    Why.PREDICTED,
    Why.LATEST_STEPS,
    Why.STACK_SAMPLES,
    Why.TRACING_PACE,
    Why.TIMED_HOOKS,
    Why.GRAPH_GAPS,
    Why.MODEL_SHAPE,
)


def with_marks(tree: dict[str, Any]) -> dict[str, Any]:
    """Each figure becomes its value or null, and its marks go into four keys of the tree.

    They name a figure by its path, as in `budget_ms.transfer`. `by_load[].step_ms` is that figure
    in those items of the list that have the mark. What the tree has under those keys stays first.
    """
    found: list[tuple[str, Figure]] = []
    document: dict[str, Any] = _plain(tree, "", found)
    absent, estimated, always_estimated, bounds = (
        document.setdefault(key, {})
        for key in ("not_measured", "estimated", "always_estimated", "bounds")
    )
    for path, figure in found:
        if isinstance(figure, Absent):
            absent.setdefault(path, explained(figure.reason))
        if origin := figure.estimated_from:
            listed = always_estimated if origin.code in ALWAYS_ESTIMATED else estimated
            listed.setdefault(path, explained(origin))
        if figure.bound:
            bounds.setdefault(path, figure.bound.value)
    return document


def fields_of(record: Any, *names: str) -> dict[str, Any]:
    """Those attributes under their own names, or else all the fields of a dataclass."""
    return {name: getattr(record, name) for name in names or (f.name for f in fields(record))}


def _plain(value: Any, path: str, found: list[tuple[str, Figure]]) -> Any:
    if isinstance(value, Known | Absent):
        found.append((path.removesuffix("[]"), value))
        return value.value
    if isinstance(value, Reason):
        return explained(value)
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}[]", found) for item in value]
    if is_dataclass(value):
        value = fields_of(value)
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {key: _plain(item, f"{prefix}{key}", found) for key, item in value.items()}
    return value
