"""What a node answers: JSON, and its probes' records as they were in the ring. Never an object."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from specprof.collectors.probe.ring import FRAME

LARGEST_HEADER_BYTES = 16 * 2**20

Record = tuple[int, bytes]  # its kind and its body


def pack(header: dict[str, Any], records: Sequence[Record] = ()) -> bytes:
    parts = [(0, json.dumps(header).encode()), *records]
    return b"".join(piece for kind, body in parts for piece in (FRAME.pack(len(body), kind), body))


def unpack(data: object) -> tuple[dict[str, Any], list[Record]]:
    """Anything else is a ValueError."""
    if not isinstance(data, bytes):
        raise ValueError("the answer is not bytes")
    parts, at = [], 0
    while at + FRAME.size <= len(data):
        length, kind = FRAME.unpack_from(data, at)
        at += FRAME.size + length
        parts.append((kind, data[at - length : at]))
    if at != len(data) or not parts or len(parts[0][1]) > LARGEST_HEADER_BYTES:
        raise ValueError("the answer has the wrong size")
    try:
        header = json.loads(parts[0][1])
    except RecursionError:
        raise ValueError("the answer is nested too deeply") from None
    if not isinstance(header, dict):
        raise ValueError("the answer has no header")
    return header, parts[1:]
