"""The objects of JSON Lines, of a JSON array, or of both, one at a time and in bounded memory.

Python's own parser reads each one, since ijson's refuses NaN and changes half of an emoji.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from specprof.collectors import file_kinds
from specprof.collectors.traffic.exchanges import JsonObject, is_message
from specprof.collectors.user_files import Content, UserFile, cut_or_damaged
from specprof.errors import SpecprofError

MOST_LINE_CHARACTERS = 16_000_000  # or those of an array's item
READ_CHARACTERS = 2**18
LONGEST_WORD = 12  # a cut word or escape, such as -Infinity, is faulted where it starts
SPACE = re.compile("[ \t\n\ufeff]*")  # `cat` leaves each later file's byte-order mark in place
BAD_BYTE = re.compile("[\udc80-\udcff]")
SHAPES = "Give one JSON object on each line, or one array of them."
# For these, what is wrong with a line says more than the kind of the file.
OWN_KINDS = (file_kinds.TRAFFIC, file_kinds.MT_BENCH, file_kinds.SOME_JSON)


class Place(NamedTuple):
    line: int  # where it starts
    item: int = 0  # counted from 1, in an array

    def __str__(self) -> str:
        return f"item {self.item} (line {self.line})" if self.item else f"line {self.line}"


class BadTraffic(SpecprofError):
    def __init__(self, name: str, place: Place, problem: str) -> None:
        super().__init__(f"{place} of {name} {problem}")
        self.problem = problem


def placed_objects(file: UserFile, takes_texts: bool = False) -> Iterator[tuple[Place, JsonObject]]:
    """A bare list of messages is given as a conversation, and a bare text as a prompt."""
    values = _Values(file)
    while mark := values.next_mark():
        is_array = mark == "[" and not values.starts_conversation()
        for place, value in values.items() if is_array else [values.take()]:
            if isinstance(value, list) and value and is_message(value[0]):
                value = {"messages": value}
            elif isinstance(value, str) and takes_texts:
                value = {"prompt": value}
            if not isinstance(value, dict):
                raise BadTraffic(file.name, place, f"is not a JSON object. {SHAPES}")
            yield place, value


def refuse_other_kind(file: UserFile, what_is_read: str) -> None:
    """For a file whose first line could not be used: raises if it is known as something else."""
    kind = file.kind()
    may_quote_a_log = kind == file_kinds.LOG and file.content == Content.JSON
    if kind and kind not in OWN_KINDS and not may_quote_a_log:
        message = f"{kind.message(file.name)} It is not traffic. {what_is_read}"
        raise SpecprofError(message) from None


class _Values:
    def __init__(self, file: UserFile) -> None:
        # Decoding runs ahead of the values, so a bad byte is let through, and found in its own.
        self._file, self._source = file, file.text("surrogateescape")
        self._decode = json.JSONDecoder().raw_decode
        self._text, self._at = "", 0  # what has been read, and how much of it is used up
        self._line, self._item = 1, 0

    def next_mark(self) -> str:
        """Passes over white space. At the end, it gives nothing."""
        while True:
            self._pass_to(self._after_space(self._at))
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def starts_conversation(self) -> bool:
        """Whether the array that starts here holds messages."""
        self._item = 1  # for a message about it
        while self._after_space(self._at + 1) == len(self._text) and self._read_more():
            pass
        first = self._after_space(self._at + 1)
        starts = self._text.startswith("{", first) and is_message(self._peek(first - self._at)[0])
        self._item = 0
        return starts

    def items(self) -> Iterator[tuple[Place, Any]]:
        """Those of the array that starts here."""
        start = Place(self._line)
        self._pass_to(self._at + 1)
        while (mark := self.next_mark()) != "]":
            if not mark:
                raise self._bad("starts an array that is cut short. Copy it again.", start)
            if self._item and mark != ",":
                raise self._bad(f"is not followed by a comma or the array's end. {SHAPES}")
            if self._item:
                self._pass_to(self._at + 1)
                if self.next_mark() in ("]", ""):
                    continue
            self._item += 1
            yield self.take()
        self._pass_to(self._at + 1)
        self._item = 0

    def take(self) -> tuple[Place, Any]:
        place, (value, end) = Place(self._line, self._item), self._peek(0)
        self._check(end)
        self._pass_to(end)
        return place, value

    def _peek(self, offset: int) -> tuple[Any, int]:
        while True:
            try:
                return self._decode(self._text, self._at + offset)
            except json.JSONDecodeError as error:
                is_near_end = error.pos >= len(self._text) - LONGEST_WORD
                may_go_on = is_near_end or error.msg.startswith("Unterminated string")
                if not (may_go_on and self._read_more()):
                    raise self._not_json(error) from None
            except (RecursionError, ValueError):
                raise self._bad("nests too deeply, or has too long a number.") from None

    def _not_json(self, error: json.JSONDecodeError) -> BadTraffic:
        self._check(error.pos + 1)
        line = self._line + self._text.count("\n", self._at, error.pos)
        where = (
            f"in line {line}" if line != self._line else f"at character {error.pos - self._at + 1}"
        )
        return self._bad(f"is not JSON ({error.msg.removesuffix(' at')} {where}). {SHAPES}")

    def _check(self, end: int) -> None:
        self._check_length(end)
        if not self._text.isascii() and BAD_BYTE.search(self._text, self._at, end):
            raise self._not_text()

    def _check_length(self, end: int) -> None:
        if end - self._at > MOST_LINE_CHARACTERS:
            raise self._bad(f"is longer than {MOST_LINE_CHARACTERS:,} characters. {SHAPES}")

    def _read_more(self) -> bool:
        """Several times as much, so that a long value is parsed only a few times."""
        self._check_length(len(self._text))
        unused = len(self._text) - self._at
        try:
            more = self._source.read(
                min(max(7 * unused, READ_CHARACTERS), MOST_LINE_CHARACTERS + 1 - unused)
            )
        except UnicodeError:
            raise self._not_text() from None
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        elif self._file.is_cut:
            raise cut_or_damaged(self._file.name)
        return bool(more)

    def _after_space(self, at: int) -> int:
        space = SPACE.match(self._text, at)
        return space.end() if space else at

    def _pass_to(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _not_text(self) -> BadTraffic:
        return self._bad("is not UTF-8, UTF-16 or UTF-32 text. Save it as UTF-8.")

    def _bad(self, problem: str, place: Place | None = None) -> BadTraffic:
        return BadTraffic(self._file.name, place or Place(self._line, self._item), problem)
