"""How a known line is described: the pattern of its start, and one for each of its values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# By the name of a group. Each is a number if its group can hold nothing else, and otherwise text.
# What the line lacks is None.
Values = Mapping[str, Any]
Span = tuple[int, int]

CUT = "\x03"  # follows a last line that has no end, so that its last number can be doubted
SHARES = r"\d\.\d{3}(?: , \d\.\d{3}){0,255}"  # of the drafts accepted as far as each position
NUMBER = re.compile(r"\d{1,15}(?:\.\d+)?")
# These three are matched on patterns, not on lines.
NUMBER_GROUP = re.compile(r"\(\?P<(\w+)>(?:INT|NUM|\\d|\\\.|\[\.,\]|\{[\d,]+\})+\)")
LEADING_WORDS = re.compile(r"[A-Za-z_]+(?: (?!INT|NUM)[A-Za-z_]+)*(?![?*{])")
SYNTAX_OR_DIGIT = re.compile(r"\\.|\{[\d,]+\}|<\w+>|\[[^\]]*\]|(\d)")


class Line:
    """A line that an engine prints, without the time, level and names that stand before it.

    Each of `fields` is searched for from `start` on, so they may come in any order. A line may be
    cut, so a field should go on past its number, or fix its decimals. All are regular expressions
    with these changes: a space stands for any white space or none, a digit for any digit, INT for
    a whole number, and NUM for one that may have decimals.

    `needs` names the groups without which the line is not whole; by default, all of the fields'.
    `keywords` are plain text, one of which is in every such line; by default, the words that
    `start` begins with. Only lines with a keyword are looked at, so the rarer, the quicker.
    """

    def __init__(
        self,
        start: str,
        *fields: str,
        needs: str | None = None,
        keywords: tuple[str, ...] = (),
        longest: int = 1200,  # characters
    ) -> None:
        self.start, self._fields = _compiled(start), list(map(_compiled, fields))
        in_fields = [name for field in self._fields for name in field.groupindex]
        self.groups = [*self.start.groupindex, *in_fields]
        self.numbers = frozenset(NUMBER_GROUP.findall("".join((start, *fields))))
        self.needs = frozenset(in_fields if needs is None else needs.split())
        self.keywords = keywords or (_leading_words(start),)
        self._longest = longest

    def match(self, start: re.Match[str], end: int) -> LineMatch:
        """With the fields that lie between its start and `end`."""
        end = min(end, start.start() + self._longest)
        searches = (field.search(start.string, start.start(), end) for field in self._fields)
        matches = [start, *filter(None, searches)]
        spans = {
            name: match.span(name)
            for match in matches
            for name, text in match.groupdict().items()
            if text is not None
        }
        return LineMatch(self, start.start(), max(match.end() for match in matches), spans)


class LineMatch(NamedTuple):
    line: Line
    start: int
    end: int  # of its last value
    spans: dict[str, Span]

    @property
    def is_whole(self) -> bool:
        return self.line.needs <= self.spans.keys()

    def values(self, data: bytes, start: int) -> Values:
        """Of a line that begins at `start`, and has its values in the same places."""
        values: dict[str, Any] = dict.fromkeys(self.line.groups)
        for name, (first, end) in self.spans.items():
            text = data[start + first : start + end].decode("utf-8", "replace")
            values[name] = _number(text) if name in self.line.numbers else text
        return values


def key(name: str, value: str = "NUM") -> Line:
    """`"name": 5` in a reply, or `name = 5` in a summary. Its group has the same name."""
    start = rf"{name}(?<!_{name})(?:[\"']? :|\s+=) (?P<{name}>{value})(?P<is_cut>{CUT})?"
    return Line(start, keywords=(name,))


def numbers_in(text: str) -> list[float]:
    return [float(number) for number in NUMBER.findall(text)]


def _number(text: str) -> float:
    return int(text) if text.isdigit() else float(text.replace(",", "."))


def _compiled(pattern: str) -> re.Pattern[str]:
    pattern = SYNTAX_OR_DIGIT.sub(lambda found: r"\d" if found[1] else found[0], pattern)
    pattern = pattern.replace(" ", r"\s{0,40}")
    pattern = re.sub(r"(?<![A-Z])NUM(?![A-Z])", r"INT(?:\\.INT)?", pattern)
    return re.compile(re.sub(r"(?<![A-Z])INT(?![A-Z])", r"\\d{1,15}", pattern), re.ASCII)


def _leading_words(start: str) -> str:
    words = LEADING_WORDS.match(start)
    if words is None or "|" in start:
        raise ValueError(f"give keywords to the line {start!r}")
    return words[0]
