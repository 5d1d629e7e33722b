"""Taking values out of replies, which may hold anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from specprof.collectors.windows import LARGEST
from specprof.model.facts import Setting

MOST_ENTRIES = 1024  # of a list: slots, replicas, models


def member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def entries(value: Any) -> list[dict[str, Any]]:
    listed = value[:MOST_ENTRIES] if isinstance(value, list) else []
    return [entry for entry in listed if isinstance(entry, dict)]


def text(value: Any, *keys: str) -> str | None:
    found = member(value, *keys)
    return found if isinstance(found, str) and found else None


def number(value: Any, *keys: str) -> float | None:
    found = member(value, *keys)
    return found if type(found) in (int, float) and 0 <= found < LARGEST else None


def numbers(value: Any, names: Mapping[str, str]) -> dict[str, float]:
    found = {key: number(value, name) for key, name in names.items()}
    return {key: amount for key, amount in found.items() if amount is not None}


def allowed(value: Any, names: Iterable[str]) -> dict[str, Setting]:
    """The named settings, where they are plain values. Nothing else is kept."""
    return {
        name: found
        for name in names
        if type(found := member(value, name)) in (bool, str) or number(found) is not None
    }
