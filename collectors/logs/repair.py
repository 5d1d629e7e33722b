"""Undoing what terminals, editors and web pages do to text on its way into a paste."""

from __future__ import annotations

import html
import re
import unicodedata
from collections import Counter

from specprof.collectors.logs.engine_log import KnownLines, LineRole
from specprof.collectors.logs.patterns import LineMatch
from specprof.collectors.logs.prefix import (
    COLOUR_CODE,
    COMPOSE_NAME,
    LINE_START,
    LONGEST_PREFIX,
)
from specprof.collectors.logs.prompts import text_without_prompts

NARROWEST, WIDEST = 30, 400  # of a terminal
MOST_NAMES = 16
CONTROL_CODE = re.compile(rf"{COLOUR_CODE}|\x1b\[[\d;?]{{0,20}}[A-Za-z]")
QUOTING = re.compile(r"(?m)^(?:[ \t]{0,8}> ?){1,4}")
ESCAPED = re.compile(r"\\([#_*\[\]()|<>.\"-])")
LINE_BREAK = re.compile(r"\\n|<br ?/?>")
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
    text = text_without_prompts(text)  # damage may have hidden them until now
    text = ESCAPED.sub(r"\1", LINE_BREAK.sub("\n", text.replace("\\t", " ")))
    return _with_lost_breaks(EMPHASIS.sub("", FENCE.sub("\n", text)))


def repaired(text: str, known: KnownLines) -> str:
    """Each of the known lines on a line of its own, with its prefix, and nothing else."""
    readings = [(each, _find_all(each, known)) for each in readable_forms(text)]
    text, matches = max(readings, key=lambda reading: _worth(*reading))
    is_wrapped = any(
        "\n" in text[match.start : match.end].strip()
        for match in matches
        if known.role(match.line) != LineRole.START
    )
    kept, previous_end, group_prefix = [], 0, ""
    for match in matches:
        prefix = text[max(previous_end, match.start - LONGEST_PREFIX) : match.start]
        if not is_wrapped:
            prefix = prefix.rpartition("\n")[2]
        # The keys of one reply share the prefix of the first.
        is_key = known.role(match.line) == LineRole.SUMMARY
        group_prefix = (group_prefix or f"{prefix} ") if is_key else ""
        kept.append(" ".join((group_prefix + prefix + text[match.start : match.end + 1]).split()))
        # Settings have no clear end, so they may have taken in the next line's prefix.
        previous_end = match.spans["settings"][0] if "settings" in match.spans else match.end
    return "".join(f"{line}\n" for line in kept)


def _find_all(text: str, known: KnownLines) -> list[LineMatch]:
    starts, matches = known.starts_in(text), []
    ends = [start.start() for _, start in starts[1:]] + [len(text)]
    for (line, start), end in zip(starts, ends, strict=False):
        is_start = known.role(line) == LineRole.START
        next_line = LINE_START.search(text, start.end(), end) if is_start else None
        matches.append(line.match(start, next_line.start() if next_line else end))
    return matches


def _worth(text: str, matches: list[LineMatch]) -> tuple[int, int]:
    """Of two ways to read a text, the right one finds more values, and longer ones."""
    spans = [span for each in matches for name, span in each.spans.items() if name != "settings"]
    return len(spans), sum(len("".join(text[slice(*span)].split())) for span in spans)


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
    return re.sub(
        rf"(?m)^.{{{width}}}\n",
        lambda line: line[0] if LINE_START.match(text, line.end() - 1) else line[0][:-1],
        text,
    )
