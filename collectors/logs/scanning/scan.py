"""Finding the known lines in a piece of text, and reading their values.

A paste is repaired first, whatever it looks like. That is slow, so in a long log only the lines
that hold a keyword are looked at, and only those that turn out to be damaged are repaired.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import Meaning, Role
from specprof.collectors.logs.patterns import Line, Matches
from specprof.collectors.logs.prefix import LINE_START, LONGEST_PREFIX, read_prefix
from specprof.collectors.logs.scanning.keywords import Hit, Keywords
from specprof.collectors.logs.scanning.prompts.hiding import without_prompts, without_prompts_around
from specprof.collectors.logs.scanning.prompts.marks import MARKS
from specprof.collectors.logs.scanning.repair import readable_forms

PASTE_CHARACTERS = 2**19
MOST_SINGLE_REPAIRS = 100  # in a chunk; more damage than that is no accident
FOLDS = 20  # the lines that one line may have become
OF_SUMMARIES = (Role.SUMMARY, Role.ROW, Role.BOUNDARY)

Start = tuple[Line, re.Match[str]]


class Found(NamedTuple):
    line: Line
    matches: Matches

    @property
    def start(self) -> int:
        return self.matches[0].start()

    @property
    def end(self) -> int:
        """Settings have no clear end, so they may have taken in the next line's prefix."""
        return max(m.start() if "settings" in m.re.groupindex else m.end() for m in self.matches)


class Scanner:
    def __init__(self, meanings: Mapping[Line, Meaning]) -> None:
        self._roles = {line: meaning.role for line, meaning in meanings.items()}
        self._ignored = {line for line, role in self._roles.items() if role == Role.IGNORED}
        self._trimmable = [line for line in meanings if line.trimmed_to]
        by_keyword: dict[str, list[Line]] = defaultdict(list)
        for line in meanings:
            for keyword in (*line.keywords, *line.trimmed_to.values()):
                by_keyword[keyword].append(line)
        self.keywords = list(by_keyword)
        self._finder = Keywords([*MARKS.words, *by_keyword])  # one pass for both
        # The longest keyword is the one that is found, so it stands for those within it.
        self._lines_by_keyword = [
            list(dict.fromkeys(line for k, own in by_keyword.items() if k in word for line in own))
            for word in self._finder.words
        ]
        self._cores = {line: set(map(_core, line.keywords)) for line in meanings}

    def entries(self, text: str) -> list[Entry]:
        if len(text) < PASTE_CHARACTERS:
            return self._repaired(without_prompts(text))
        marks, hits = self._marks_and_keywords(text)
        if (public := without_prompts_around((at for _, at, _ in hits), text, marks)) is not text:
            text, (_, hits) = public, self._marks_and_keywords(public)

        entries: list[Entry] = []
        unread: list[str] = []
        repairs = done = 0
        for start, end, lines in self._lines_with(hits, text):
            if start < done:
                continue
            own = self._of_sound_line(text[start:end], lines)
            if own is None:
                if (repairs := repairs + 1) > MOST_SINGLE_REPAIRS:
                    return self._repaired(without_prompts(text))
                done = self._end_of_folds(text, end)
                own = self._repaired(text[start:done])
            elif not own and any(line.trimmed_to for line in lines):
                unread.append(text[start:end])
            entries += own
        rest = "\n".join(unread)
        return entries + self._as_entries(rest, self._trimmed(rest, entries))

    def _marks_and_keywords(self, text: str) -> tuple[list[Hit], list[Hit]]:
        found, marks = self._finder.found_in(text), len(MARKS.words)
        return [hit for hit in found if hit[0] < marks], [hit for hit in found if hit[0] >= marks]

    def _lines_with(self, hits: Iterable[Hit], text: str) -> Iterator[tuple[int, int, list[Line]]]:
        """The start and end of each line that has a keyword, and the known lines that it may be."""
        start, end = 0, -1
        lines: list[Line] = []
        for keyword, at, _ in hits:
            own = self._lines_by_keyword[keyword]
            if at > end:
                if lines:
                    yield start, end, lines
                start, end, lines = text.rfind("\n", 0, at) + 1, text.find("\n", at), own
            elif own is not lines and own != lines:
                lines = list(dict.fromkeys(lines + own))
        if lines:
            yield start, end, lines

    def _of_sound_line(self, text: str, lines: list[Line]) -> list[Entry] | None:
        """None if it may go on in the next line, or has run together with another."""
        starts = _starts(text, lines)
        if not self._ignored.isdisjoint(lines):
            starts = [start for start in starts if start[0] not in self._ignored]
        if not starts:
            return []
        line, start = starts[0]
        prefix = read_prefix(text[: start.start()])
        if len(starts) == 1:
            values = line.values(line.matches(start, len(text)))
            return [Entry(line, values, prefix)] if line.is_whole(values) else None
        if all(self._roles[line] in OF_SUMMARIES for line, _ in starts):
            return [Entry(line, line.values([start]), prefix) for line, start in starts]
        return None

    def _end_of_folds(self, text: str, end: int) -> int:
        """Of the line that ends there, with the later ones that start no known line."""
        for _ in range(FOLDS):
            next_end = text.find("\n", end + 1)
            if next_end < 0 or _starts(text[end:next_end], self._roles):
                break
            end = next_end
        return end + 1

    def _repaired(self, text: str) -> list[Entry]:
        forms = [(form, self._find_all(form)) for form in readable_forms(text)]
        readings = [(form, found, self._as_entries(form, found)) for form, found in forms]
        text, found, entries = max(readings, key=lambda reading: _worth(*reading[1:]))
        if trimmed := self._trimmed(_blanked(text, found), entries):
            return self._as_entries(text, sorted(found + trimmed, key=lambda each: each.start))
        return entries

    def _find_all(self, text: str) -> list[Found]:
        # A paste may break a keyword at any space, but seldom within its longest word.
        likely = (line for line, cores in self._cores.items() if any(c in text for c in cores))
        starts, found = _starts(text, likely), []
        ends = [start.start() for _, start in starts[1:]] + [len(text)]
        for (line, start), end in zip(starts, ends, strict=False):
            is_start = self._roles[line] == Role.START
            next_line = LINE_START.search(text, start.end(), end) if is_start else None
            found.append(Found(line, line.matches(start, next_line.start() if next_line else end)))
        return found

    def _trimmed(self, text: str, entries: list[Entry]) -> list[Found]:
        """Beside whole lines that have the same figure, such a piece is only a quote of one."""
        found: list[Found] = []
        for line in self._trimmable if text else ():
            main = next(iter(line.trimmed_to))
            if not any(entry.line is line and entry.values[main] is not None for entry in entries):
                found += [Found(line, matches) for matches in line.trimmed_matches(text)]
        return sorted(found, key=lambda each: each.start)

    def _as_entries(self, text: str, found: list[Found]) -> list[Entry]:
        is_wrapped = any(
            "\n" in text[each.start : each.end].strip()
            for each in found
            if self._roles[each.line] != Role.START
        )
        entries, previous_end, summary_prefix = [], 0, ""
        for each in found:
            prefix = text[max(previous_end, each.start - LONGEST_PREFIX) : each.start]
            if not is_wrapped:
                prefix = prefix.rpartition("\n")[2]
            previous_end, role = each.end, self._roles[each.line]
            # The keys of one reply share the prefix of the first.
            summary_prefix = (summary_prefix or f"{prefix} ") if role in OF_SUMMARIES else ""
            prefix = re.sub(r"\s+", " ", summary_prefix + prefix).lstrip()
            values = each.line.values(each.matches)
            counts_when_cut = role in (Role.STATISTICS, Role.WARNING)
            if role != Role.IGNORED and (counts_when_cut or each.line.is_whole(values)):
                entries.append(Entry(each.line, values, read_prefix(prefix)))
        return entries


def _starts(text: str, lines: Iterable[Line]) -> list[Start]:
    """In order. Of two that overlap, the first counts."""
    starts = [(line, match) for line in lines for match in line.start.finditer(text)]
    if len(starts) < 2:
        return starts
    kept: list[Start] = []
    for line, match in sorted(starts, key=lambda start: start[1].start()):
        if not kept or match.start() >= kept[-1][1].end():
            kept.append((line, match))
    return kept


def _core(keyword: str) -> str:
    return str(max(re.findall("[A-Za-z_]+", keyword) or [keyword], key=len))


def _blanked(text: str, found: list[Found]) -> str:
    """With spaces in place of what was found."""
    parts, done = [], 0
    for each in found:
        parts += [text[done : each.start], " " * (each.end - each.start)]
        done = each.end
    return "".join([*parts, text[done:]])


def _worth(found: list[Found], entries: list[Entry]) -> tuple[int, int, int]:
    """The right way to read a text finds more values, longer ones, and more whole prefixes."""
    texts = [
        "".join(text.split())
        for each in found
        for match in each.matches
        for name, text in match.groupdict().items()
        if text is not None and name != "settings"
    ]
    return len(texts), sum(map(len, texts)), -len({entry.prefix.printer for entry in entries})
