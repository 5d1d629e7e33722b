"""What a node answers: JSON, and its probes' records as they were in the ring. Never an object."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from specprof.collectors.probe.ring import FRAME

LARGEST_HEADER_BYTES = 16 * 2**20

Record = tuple[int, bytes]  # its kind and its body
T = TypeVar("T")


def pack(header: dict[str, Any], records: Sequence[Record] = ()) -> bytes:
    parts = [(0, json.dumps(header).encode()), *records]
    return b"".join(piece for kind, body in parts for piece in (FRAME.pack(len(body), kind), body))


def unpack(data: object) -> tuple[dict[str, Any], list[Record]]:
    """Anything else is a ValueError."""
    whole, parts, at = checked(data, bytes), [], 0
    while at + FRAME.size <= len(whole):
        length, kind = FRAME.unpack_from(whole, at)
        at += FRAME.size + length
        parts.append((kind, whole[at - length : at]))
    if at != len(whole) or not parts or len(parts[0][1]) > LARGEST_HEADER_BYTES:
        raise ValueError("the answer has the wrong size")
    try:
        return checked(json.loads(parts[0][1]), dict), parts[1:]
    except RecursionError:
        raise ValueError("the answer is nested too deeply") from None


def checked(value: object, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and abs(value) >= 2**63):
        raise ValueError(f"the answer has something else in place of a {kind.__name__}")
    return value


def list_of(value: object, kind: type[T]) -> list[T]:
    return [checked(item, kind) for item in checked(value, list)]
