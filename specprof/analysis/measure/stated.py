"""Figures that a recording's facts state about its kernel tracing. They may be anything."""

from __future__ import annotations

from collections.abc import Mapping

from specprof.model.facts import Setting


def stated_number(facts: Mapping[str, Setting], name: str, most: float = 2**53) -> float | None:
    value = facts.get(name)
    return value if isinstance(value, (int, float)) and 0 <= value <= most else None


def stated_count(facts: Mapping[str, Setting], name: str) -> int | None:
    number = stated_number(facts, name)
    return None if number is None else int(number)


def stated_text(facts: Mapping[str, Setting], name: str) -> str | None:
    return str(facts.get(name) or "") or None
