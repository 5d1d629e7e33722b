"""Any text as plain lines: a log as it is, and an export as the log that it was made from."""

from __future__ import annotations

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from specprof.collectors.logs.patterns import CUT
from specprof.collectors.logs.prefix import LONGEST_PREFIX
from specprof.collectors.logs.scanning.chunks import whole_lines
from specprof.collectors.logs.scanning.exports.json_stream import BrokenJson, lines_in_json
from specprof.collectors.logs.scanning.exports.records import lines_of, log_record
from specprof.collectors.logs.scanning.exports.tables import find_header, lines_in_table
from specprof.collectors.logs.scanning.keywords import Keywords
from specprof.collectors.logs.scanning.prompts.hiding import has_request
from specprof.collectors.logs.scanning.prompts.marks import SIGNS_OF_REQUESTS
from specprof.errors import SpecprofError

HEAD_CHARACTERS = 2**20  # that tell the kind of text
JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{"])')
# In a paste: a fenced block, JSON that is indented, or a list of records on one line.
BLOCK = re.compile(
    r"(?m)(?<=```)[a-z]{0,10}\n((?:(?!.*```).*\n)*)(?=```)"
    r'|^([\[{]\n(?:[ \t].*\n)+[\]}]$|\[ ?\{".*\]$)'
)
# What editing leaves in JSON: a comma before a closing bracket, or a line of comment.
STRING_OR_SLIP = re.compile(r'(?m)("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)|,(?=\s*[\]}])|^[ \t]*//.*')
LAST_COMMA = re.compile(r", ?[\]}]")
LINES_AS_BYTES = ('"MESSAGE":[', '"MESSAGE": [', '"MESSAGE" : [')  # in which no keyword shows
BROKEN_JSON = "the JSON is cut short or damaged, and was read as far as it is sound"


class PlainText:
    """In a long text, a record of JSON that has none of the `keywords` is left out, for speed."""

    def __init__(self, blocks: Iterable[str], name: str, keywords: Iterable[str] = ()) -> None:
        self._blocks, self._name, self._keywords = iter(blocks), name, keywords
        self.notices: list[str] = []

    def __iter__(self) -> Iterator[str]:
        """Pieces of whole lines."""
        pieces: Iterator[str]
        head = ""
        for block in self._blocks:
            if len(head := head + block) >= HEAD_CHARACTERS:
                words = Keywords([*self._keywords, *SIGNS_OF_REQUESTS, *LINES_AS_BYTES])
                pieces = (_records_with(words, text) for text in self._unpacked(head, self._blocks))
                break
        else:
            pieces = self._unpacked(BLOCK.sub(self._unpacked_block, head), None)
        # A service may hold JSON that a logger wrote, and a paste may hold it among other lines.
        return map(_with_records_unwrapped, pieces)

    def _unpacked_block(self, block: re.Match[str]) -> str:
        if block[2]:
            return "".join(self._of_pasted_json(block[2]) or block[2])
        return "\n" + "".join(self._unpacked(block[1], None))

    def _unpacked(self, head: str, rest: Iterator[str] | None) -> Iterator[str]:
        """Without `rest`, `head` is all of the text."""
        blocks = chain([head], rest or ())
        if JSON_START.match(head) and not _has_a_record_a_line(head):
            if rest and not _goes_on_as_text(head):
                return self._of_json(blocks)
            if not rest and (lines := self._of_pasted_json(head)) is not None:
                return iter(lines)
        elif header := find_header(head):
            rows = whole_lines(chain([head[header.end :]], islice(blocks, 1, None)), self._name)
            return self._of_table(lines_in_table(header, rows))
        return whole_lines(blocks, self._name)

    def _of_json(self, blocks: Iterable[str]) -> Iterator[str]:
        try:
            yield from lines_in_json(blocks)
        except BrokenJson:
            self.notices.append(BROKEN_JSON)

    def _of_pasted_json(self, text: str) -> list[str] | None:
        """None where it is better read as text, as when someone left parts of it out."""
        lines: list[str] = []
        try:
            for line in lines_in_json([_without_slips(text)]):
                lines.append(line)
        except BrokenJson as fault:
            if not (fault.is_cut and lines):
                return None
            self.notices.append(BROKEN_JSON)
        return lines

    def _of_table(self, lines: Iterator[str]) -> Iterator[str]:
        try:
            yield from lines
        except csv.Error as error:
            raise SpecprofError(f"{self._name} is damaged CSV: {error}. Export it again.") from None


def _records_with(words: Keywords, text: str) -> str:
    # A line that is no record may be a part of a folded one.
    if not text.startswith('{"') or text.count('\n{"') + 1 != text.count("\n"):
        return text
    kept, end = [], 0
    for _, at, _ in words.found_in(text):
        if at >= end:
            start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) + 1
            kept.append(text[start:end])
    return "".join(kept)


def _without_slips(text: str) -> str:
    return STRING_OR_SLIP.sub(r"\1", text)


def _goes_on_as_text(head: str) -> bool:
    """As a log does that begins with its server's configuration, or with a record that was cut."""
    try:
        deque(lines_in_json([head[: head.rfind("\n") + 1]]), maxlen=0)
    except BrokenJson as fault:
        return not fault.is_cut
    return False


def _has_a_record_a_line(text: str) -> bool:
    first, line_break, _ = text.lstrip().partition("\n")
    return bool(line_break) and _record(first) is not None


def _with_records_unwrapped(text: str) -> str:
    if "{" not in text:
        return text
    lines = (_unwrapped(line) if '{"' in line else f"{line}\n" for line in text.split("\n")[:-1])
    return "".join(lines)


def _unwrapped(line: str) -> str:
    at = line.index('{"')
    prefix = line[:at]
    if at < LONGEST_PREFIX and (record := _record(line[at:])) is not None:
        with suppress(RecursionError):
            if not prefix.strip():
                return "".join(lines_of(record))
            if not has_request(prefix) and (lines := log_record(record)) is not None:
                return prefix + lines.rstrip("\n").replace("\n", f"\n{prefix}") + "\n"
    return f"{line}\n"


def _record(text: str) -> dict[str, object] | None:
    text = text.rstrip(f"{CUT}, ")
    try:
        record = json.loads(_without_slips(text) if LAST_COMMA.search(text) else text)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
