"""How a known line is described: the pattern of its start, and one for each of its values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Values = dict[str, Any]  # by the name of a group; None for what the line lacks
Matches = list[re.Match[str]]  # of one line's start and fields

CUT = "\x03"  # follows a last line that has no end, so that its last number can be doubted
SHARES = r"\d\.\d{3}(?: , \d\.\d{3}){0,255}"  # of the drafts accepted as far as each position
ANY_NUMBER = r"NUM(?:[eE][+-]?\d\d?)?(?![,.]?\d)"  # and not a part of 1,234
QUOTED_TEXT = r"(?<=[\"'])[^\"'\n]{1,300}"
NUMBER = re.compile(r"\d{1,15}(?:\.\d+)?(?:[eE][+-]?\d\d?)?")
WIDEST_GAP = 120  # characters between two fields of a trimmed line
# These two are matched on patterns, not on lines.
GROUP = re.compile(r"\(\?P<(\w+)>(INT\)|INT\[\.,\]|INT|NUM|)")
LEADING_WORDS = re.compile(r"[A-Za-z_]+(?: (?!INT|NUM)[A-Za-z_]+)*(?![?*{])")


class Line:
    """A line that an engine prints, without the time, level and names that stand before it.

    Each of `fields` is searched for from `start` on. A line may be cut, so a field should go on
    past its number, or fix its decimals. All are regular expressions with these changes: a space
    stands for any white space or none, INT for a whole number, and NUM for one that may have
    decimals. A group that begins with INT or NUM gives a number, and any other gives text.

    needs       the groups without which the line is not whole; by default, all of the fields'
    keywords    plain text, one of which is in every such line; by default, the words that `start`
                begins with. Only lines with a keyword are looked at, so the rarer, the quicker
    trimmed_to  by group, the keyword of each field that people paste without the line's start,
                the main one first. The fields must then be listed as they are printed
    follows     the line that it is printed right after
    rises       a group whose number only grows, which shows the order of a log without times
    """

    def __init__(
        self,
        start: str,
        *fields: str,
        needs: str | None = None,
        keywords: tuple[str, ...] = (),
        longest: int = 1200,  # characters
        trimmed_to: dict[str, str] | None = None,
        follows: Line | None = None,
        rises: str | None = None,
    ) -> None:
        self.start, self._fields = _compiled(start), list(map(_compiled, fields))
        self._groups = {
            pattern.pattern: [
                (name, CONVERTERS.get(kind, float)) for name, kind in GROUP.findall(written)
            ]
            for pattern, written in zip((self.start, *self._fields), (start, *fields), strict=True)
        }
        self.no_values: Values = {name: None for own in self._groups.values() for name, _ in own}
        in_fields = [name for field in self._fields for name in field.groupindex]
        self._needs = in_fields if needs is None else needs.split()
        self.keywords = keywords or (_leading_words(start),)
        self._longest = longest
        self.trimmed_to, self.follows, self.rises = trimmed_to or {}, follows, rises

    def matches(self, start: re.Match[str], end: int) -> Matches:
        """Its start, and the fields that lie between that and `end`."""
        text, first = start.string, start.start()
        end = min(end, first + self._longest)
        matches = [start]
        for field in self._fields:
            if found := field.search(text, first, end):
                matches.append(found)
        return matches

    def trimmed_matches(self, text: str) -> Iterator[Matches]:
        """Each row of its fields that stands in the text without a start."""
        found = [(m, rank) for rank, field in enumerate(self._fields) for m in field.finditer(text)]
        rows: list[Matches] = []
        last_rank = len(self._fields)
        for match, rank in sorted(found, key=lambda each: each[0].start()):
            if rank <= last_rank or match.start() - rows[-1][-1].end() > WIDEST_GAP:
                rows.append([])
            rows[-1].append(match)
            last_rank = rank
        return (row for row in rows if any(self.trimmed_to.keys() & m.re.groupindex for m in row))

    def values(self, matches: Iterable[re.Match[str]]) -> Values:
        values = self.no_values.copy()
        for match in matches:
            for name, convert in self._groups[match.re.pattern]:
                if (text := match[name]) is not None:
                    values[name] = convert(text)
        return values

    def is_whole(self, values: Values) -> bool:
        return None not in map(values.get, self._needs)


def key(name: str, *other_names: str, value: str = ANY_NUMBER) -> Line:
    """`"name": 5` in JSON, or `name: 5` or `name = 5` in a summary. Its group is `name`.

    Put a name that is a common word in double quotes. It then counts only in JSON.
    """
    names = (name, *other_names)
    spellings = "|".join(re.escape(each).replace(r"\ ", " ") for each in names)
    group = name.strip('"')
    start = rf"(?<!_)(?:{spellings})(?:[\"']? :|\s+=) [\"']?(?P<{group}>{value})"
    return Line(rf"{start}(?P<is_cut>{CUT})?", keywords=names)


def numbers_in(text: str | None) -> list[float]:
    return list(map(float, NUMBER.findall(text or "")))


def _with_either_mark(text: str) -> float:
    return float(text.replace(",", "."))  # C's printf follows the locale


def _unfolded(text: str) -> str:
    return " ".join(text.split())


# By how a group's pattern begins. Any other is a float.
CONVERTERS: dict[str, Callable[[str], Any]] = {
    "INT)": int,
    "INT[.,]": _with_either_mark,
    "": _unfolded,
}


def _compiled(pattern: str) -> re.Pattern[str]:
    pattern = pattern.replace(" ", r"\s{0,40}")
    pattern = re.sub(r"(?<![A-Z])NUM(?![A-Z])", r"INT(?:\\.\\d{1,20})?", pattern)
    return re.compile(re.sub(r"(?<![A-Z])INT(?![A-Z])", r"\\d{1,15}", pattern), re.ASCII)


def _leading_words(start: str) -> str:
    words = LEADING_WORDS.match(start)
    if words is None or "|" in start:
        raise ValueError(f"give keywords to the line {start!r}")
    return words[0]
