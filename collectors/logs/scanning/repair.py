"""Undoing what terminals, editors and web pages do to text on its way into a paste."""

from __future__ import annotations

import html
import re
import unicodedata
from collections import Counter

from specprof.collectors.logs.origins import COMPOSE_NAME
from specprof.collectors.logs.prefix import CONTROL_CODE, LINE_START
from specprof.collectors.logs.scanning.prompts.hiding import without_prompts
from specprof.collectors.logs.scanning.side_by_side import one_below_another, places_of_tables

NARROWEST, WIDEST = 30, 400  # of a terminal
MOST_NAMES = 16
QUOTING = re.compile(r"(?m)^(?:[ \t]{0,8}> ?){1,4}")
ESCAPED = re.compile(r"\\([#_*\[\]()|<>.\"-])")
LINE_BREAK = re.compile(r"<br ?/?>")
FENCE = re.compile(r"```(?:text|console|shell|bash|log)")
EMPHASIS = re.compile(r"[*`\ufeff\u200b\0]|(?<!\w)_{1,3}(?=[^\W_]|#)|(?<=[^\W_])_{1,3}(?![\w\n])")
ENTITY = re.compile(r"&(?:[a-z]{2,6}|#\d{1,5}|#x[0-9a-fA-F]{1,4});")
PLAIN_MARKS = str.maketrans("\u201c\u201d\u2018\u2019\u2010\u2013", "\"\"''--")
FIRST_WORD = re.compile(rf"(?m)^({COMPOSE_NAME}) {{1,60}}\| ")
GLUED_TIME = re.compile(r"(?<=\d)(?=20\d\d-[01]\d-[0-3]\d[ T])")


def readable_forms(text: str) -> list[str]:
    """The ways to read a text that a terminal may have folded. The right one gives most values."""
    unquoted = QUOTING.sub("", text)
    folded_last = [QUOTING.sub("", each) for each in _unfoldings(text)] if unquoted != text else []
    return list(dict.fromkeys(map(_readable, (*_unfoldings(unquoted), *folded_last, unquoted))))


def _readable(text: str) -> str:
    """Without colour codes, Markdown and HTML, and with lost line breaks where they matter."""
    text = CONTROL_CODE.sub("", text)
    text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(PLAIN_MARKS)
    text = without_prompts(text)  # damage may have hidden them until now
    text = ESCAPED.sub(r"\1", LINE_BREAK.sub("\n", text.replace("\\t", " ")))
    return _with_lost_breaks(one_below_another(EMPHASIS.sub("", FENCE.sub("\n", text))))


def _with_lost_breaks(text: str) -> str:
    """Only where a line's start would run into the word or number before it."""
    for name in list(dict.fromkeys(FIRST_WORD.findall(text)))[:MOST_NAMES]:
        text = re.sub(rf"(?<=[^\s_-])(?={re.escape(name)} +\| )", "\n", text)
    return GLUED_TIME.sub("\n", text)


def _unfoldings(text: str) -> list[str]:
    """With the lines joined that a terminal cut at its edge, for each likely width of it."""
    lengths = Counter(len(line) for line in text.split("\n") if NARROWEST <= len(line) <= WIDEST)
    if not lengths:
        return []
    # Prose around a paste may be longer.
    usual = max(lengths, key=lambda length: (lengths[length], length))
    longer = sum(count for length, count in lengths.items() if length > usual)
    widths = {max(lengths), usual} if longer < lengths[usual] else {max(lengths)}
    return [_unfolded(text, width) for width in sorted(widths)]


def _unfolded(text: str, width: int) -> str:
    tables = places_of_tables(text)  # two rows as one would give columns that are no results

    def joined(line: re.Match[str]) -> str:
        at = line.end() - 1
        is_whole = LINE_START.match(text, at) or any(at in table for table in tables)
        return line[0] if is_whole else line[0][:-1]

    return re.sub(rf"(?m)^.{{{width}}}\n", joined, text)
