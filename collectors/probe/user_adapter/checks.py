"""Checks on the values that a user's adapter hands over."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from specprof.collectors.probe.mistakes import Mistake
from specprof.collectors.probe.step_records import LARGEST_COUNT
from specprof.records import ABSENT

DESCRIPTION = {
    "version": str,
    "method": str,
    "draft_depth": int,
    "model": str,
    "device": str,
    "rank": int,
    "ranks": int,
    "settings": dict,
}


def as_int(name: str, value: Any) -> int:
    # A tensor is refused unread: reading one would wait for its device.
    if type(value) is not int and not isinstance(value, Integral):
        raise Mistake(f"{name} is a {type(value).__name__}, and must be an int")
    return int(value)


def as_count(name: str, value: Any, may_be_absent: bool = False) -> int:
    number = as_int(f"`{name}`", value)
    if not (0 <= number <= LARGEST_COUNT or (may_be_absent and number == ABSENT)):
        raise Mistake(f"`{name}` is {'negative' if number < 0 else 'impossibly large'}")
    return number


def check_row(row: Sequence[Any]) -> None:
    """No value is quoted: a wrong one could be a token's id."""
    request, context_tokens, generated_tokens, drafted, real_drafted, accepted, delivered = row
    as_int("`request`", request)
    as_count("context_tokens", context_tokens)
    as_count("generated_tokens", generated_tokens, may_be_absent=True)
    if as_count("accepted", accepted) > as_count("drafted", drafted):
        raise Mistake("`accepted` is above `drafted`. It must leave out the bonus token")
    if as_count("real_drafted", real_drafted, may_be_absent=True) > drafted:
        raise Mistake("`real_drafted` is above `drafted`")
    if as_count("delivered", delivered) > accepted + 1:
        raise Mistake("`delivered` is above `accepted` and one bonus token")


def check_description(facts: Any) -> None:
    if not isinstance(facts, dict):
        raise Mistake(f"describe() must return a dict, and returned {type(facts).__name__}")
    for key, value in facts.items():
        if key not in DESCRIPTION:
            raise Mistake(f"describe() has no key {key!r:.40}. It takes {', '.join(DESCRIPTION)}")
        if value is not None and not isinstance(value, DESCRIPTION[key]):
            wanted, given = DESCRIPTION[key].__name__, type(value).__name__
            raise Mistake(f"`{key}` of describe() must be {wanted}, and is {given}")
        if isinstance(value, int):
            as_count(key, value)
    for name, value in (facts.get("settings") or {}).items():
        if not isinstance(name, str) or not isinstance(value, (int, float, str, type(None))):
            raise Mistake("`settings` of describe() must map names to numbers, booleans or text")
