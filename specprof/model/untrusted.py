"""Turning JSON from a server or a file into typed data, and keeping as much of it as is sound.

msgspec says whether a single value fits its type. It would refuse a whole document for one bad
value, so this module goes through records, lists and dictionaries itself. On the way it cuts each
to its size, and takes secrets out of every text.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, get_args, get_origin, get_type_hints, is_typeddict

from msgspec import ValidationError, convert

from specprof.redaction import HIDDEN, SECRET_NAME, shareable_text

MOST_ITEMS = 64  # of a dictionary, and of a list whose type has no `max_length`


def sound_fields(record: Any, untrusted: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the dataclass or TypedDict `record` has, and whose values fit their types."""
    hints, sound = _hints(record), {}
    for name, value in untrusted.items():
        if name in hints:
            with suppress(ValidationError):
                sound[name] = _checked(value, hints[name])
    return sound


@cache
def _hints(record: Any) -> dict[str, Any]:
    return get_type_hints(record, include_extras=True)


def _checked(value: object, hint: Any, most_items: int = MOST_ITEMS) -> Any:
    if isinstance(value, str):
        return convert(shareable_text(value), hint)
    if isinstance(value, float):
        return convert(float(value), hint)  # msgspec would refuse numpy's
    if value is None or isinstance(value, int):
        return convert(value, hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _checked(value, arguments[0], arguments[1].max_length)
    if NoneType in arguments:
        return _checked(value, arguments[0])
    if isinstance(value, list) and origin is list:
        if all(item is None or isinstance(item, int) for item in value[:most_items]):
            with suppress(ValidationError):  # no text to clean, and one call is far quicker
                return convert(value[:most_items], hint)
        return _sound_items(value[:most_items], arguments[0])
    if isinstance(value, dict) and origin is dict:
        return _sound_entries(value, arguments[1])
    if isinstance(value, dict) and (is_dataclass(hint) or is_typeddict(hint)):
        return convert(sound_fields(hint, value), hint)  # which fails if a required one is gone
    raise ValidationError(f"expected {hint}")


def _sound_items(items: list[Any], hint: Any) -> list[Any]:
    """If the type allows it, None or text takes a bad item's place, so that no other moves."""
    sound = []
    for item in items:
        try:
            sound.append(_checked(item, hint))
        except ValidationError:
            if hint is str:
                sound.append(shareable_text(str(item)))
            elif NoneType in get_args(hint):
                sound.append(None)
    return sound


def _sound_entries(entries: dict[str, Any], hint: Any) -> dict[str, Any]:
    sound = {}
    for name, value in list(entries.items())[:MOST_ITEMS]:
        is_secret = isinstance(value, str) and SECRET_NAME.search(name)
        with suppress(ValidationError):
            sound[shareable_text(name)] = HIDDEN if is_secret else _checked(value, hint)
    return sound
