"""The events of a trace one at a time, in bounded memory. The file may be anything."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ijson
import numpy as np

from specprof.collectors.user_files import DamagedFile, UserFile

CHUNK_CHARACTERS = 64 * 1024
EDGE_CHUNKS = 16  # torch writes the header's keys before the events, or after them
LARGEST_EVENT_BYTES = 8 * 2**20
DEEPEST_NESTING = 32
# ijson's C parser crashes on an integer that Python finds too long, which takes over 640 digits.
TOO_MANY_DIGITS = b"0" * 600
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
DEPTH_CHANGE = np.zeros(256, np.int8)
DEPTH_CHANGE[list(b"[{")], DEPTH_CHANGE[list(b"]}")] = 1, -1


class BadTrace(Exception):
    """The message completes "the trace ...": "is cut short"."""


class EventStream:
    def __init__(self, file: UserFile) -> None:
        self._file = file
        self._head: list[bytes] = []
        self._tail: list[bytes] = []

    def __iter__(self) -> Iterator[Any]:
        events = ijson.sendable_list()
        parser, limits, pending_bytes = None, ParserLimits(), 0
        try:
            for chunk in self._chunks():
                limits.check(chunk)
                if parser is None and chunk.strip():
                    is_bare_list = chunk.lstrip().startswith(b"[")
                    parser = ijson.items_coro(
                        events, ("" if is_bare_list else "traceEvents.") + "item"
                    )
                if parser is not None and chunk:
                    parser.send(chunk)
                pending_bytes = 0 if events else pending_bytes + len(chunk)
                if pending_bytes > LARGEST_EVENT_BYTES:
                    raise BadTrace(
                        f"has over {LARGEST_EVENT_BYTES >> 20} MB without an event's end"
                    )
                yield from events
                events.clear()
            if limits.depth or self._file.is_cut:
                raise BadTrace("is cut short")
            if parser is None:
                raise BadTrace("is empty")
            parser.close()
        except DamagedFile:
            raise BadTrace("does not decompress") from None
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            # Its other lines quote the file. Where that is no UTF-8, they come as a repr of bytes.
            cause = re.split(r"\n|\\n", str(error))[0].removeprefix("b'").rstrip(".")
            raise BadTrace(f"is not valid JSON ({cause[:80]})") from None

    def header(self, key: str) -> Any:
        """A value beside `traceEvents`, or None. Ask once the events are read."""
        for edge in (self._head, self._tail):
            text = b"".join(edge).decode(errors="replace")
            if found := re.search(rf'"{key}"\s*:\s*', text):
                with suppress(ValueError):
                    return json.JSONDecoder().raw_decode(text, found.end())[0]
        return None

    def _chunks(self) -> Iterator[bytes]:
        text = self._file.text("replace")  # torch copies names as they are, valid UTF-8 or not
        while chunk := text.read(CHUNK_CHARACTERS).encode():
            if len(self._head) < EDGE_CHUNKS:
                self._head.append(chunk)
            self._tail = [*self._tail[-EDGE_CHUNKS:], chunk]
            yield chunk


class ParserLimits:
    """ijson has none of its own, so each chunk is checked before it gets there."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._open_escape = self._latest = b""

    def check(self, chunk: bytes) -> None:
        self._latest = self._latest[-len(TOO_MANY_DIGITS) :] + chunk.translate(DIGITS_AS_ZERO)
        if TOO_MANY_DIGITS in self._latest:
            raise BadTrace("has a number of hundreds of digits")
        self._check_depth(chunk)

    def _check_depth(self, chunk: bytes) -> None:
        """The parser's memory grows with its square."""
        chunk = self._open_escape + chunk
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if chunk.endswith(b"\\") else b""
        marks = np.frombuffer(chunk.translate(None, NOT_STRUCTURE), np.uint8)
        if not len(marks):
            return
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        depths = self.depth + np.cumsum(DEPTH_CHANGE[marks] * ~in_string)
        if depths.max() > DEEPEST_NESTING:
            raise BadTrace(f"is nested over {DEEPEST_NESTING} levels deep")
        self.depth, self._in_string = int(depths[-1]), bool(in_string[-1])
