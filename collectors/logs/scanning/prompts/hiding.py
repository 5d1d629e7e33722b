"""Finding the end of a user's text from its mark, and hiding that text."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from specprof.collectors.logs.prefix import read_prefix
from specprof.collectors.logs.scanning.keywords import Hit
from specprof.collectors.logs.scanning.prompts.marks import (
    BARE_MARKS,
    DEBUG_LINE,
    DEBUG_MARKS,
    ESCAPED_BREAK,
    MARKS,
    NEXT_FIELD,
    NEXT_TOKEN,
    OF_MANY_LINES,
    REQUEST_MARKS,
    TASK,
    TOKEN,
    TOKEN_MARKS,
)
from specprof.redaction import HIDDEN

OPENING = re.compile(
    r"""(?<=[\s=:,(\[{])(?:""(?=\w)|\\?"|')"""
    r"""|(?:_ids|tokens|prompt|input)\\?['"]{0,2}[:=] ?\[(?=\[?\d)|_logprobs\\?['"]: \["""
)
FIELD_OPENING = re.compile(r"""\s{0,40}\[?\s{0,200}(""(?=\w)|\\?"|')""")
NEXT_ITEM = re.compile(r""",\s{0,200}(\\?"|')""")
KEY = re.compile(r"\w{1,60}")
IN_A_SENTENCE = re.compile(r" ?[a-z]{1,40}\b(?![=:])")  # after a quote that nobody escaped
END_OF_VALUE = re.compile(r"\n?[,)\]}]|\n? \.\.\. ")
LINE = re.compile(r"\n([^\n]{0,200})")
MOST_LINES, SOON_S = 5000, 60  # after a user's bare text, until the server's own next line
LONGEST_ANSWER = 2**17  # characters that are searched back over

Span = tuple[int, int]


def _string(plain: str, escape: str, closing: str) -> re.Pattern[str]:
    """From after its opening quote. The group is the closing one."""
    return re.compile(rf"(?s){plain}*(?:(?:{escape}){plain}*)*({closing})")


STRINGS = {quote: _string(rf"[^{quote}\\]", r"\\\n.|\\[^\n]", quote) for quote in "'\""}
STRINGS['""'] = _string(r'[^"\\]', r'\\""|\\[^"]', '""')  # in a cell of CSV
STRINGS['\\"'] = _string(r"[^\\]", r'\\\\(?:\\.|[^\\])|\\[^\\"]', r'\\"')
# A logger that wraps its message in double quotes escapes it once more.
WRAPPED_STRINGS = STRINGS | {"'": _string(r"[^'\\]", r"\\\\(?:\\.|[^\\])|\\[^\\]", "'")}
# Of a batch they are lists in a list, and a long one may have lost its middle.
TOKEN_IDS = re.compile(r"""[\d,.\s\[]*(?:(?:\](?:, ?| \.\.\. )\[|"\.\.\.")[\d,.\s\[]*)*(.?)""")
# These have token ids among them.
LOGPROBS = re.compile(r"""[^\n]*?(\](?:, \\?['"]\w{1,60}\\?['"]:|\})|(?m:$))""")


def without_prompts(text: str) -> str:
    """The keys and numbers of a logged reply stay, since they can be its statistics."""
    return _hidden(text, _Requests(text, MARKS.found_in(text)).private_spans(None))


def without_prompts_around(places: Iterable[int], text: str, marks: list[Hit]) -> str:
    """Hides only what may reach one of those places, which is much quicker. `marks` are MARKS'."""
    return _hidden(text, _Requests(text, marks).private_spans(places))


def _hidden(text: str, spans: Iterable[Span]) -> str:
    kept, done = [], 0
    for start, end in spans:
        kept += [text[done:start], HIDDEN]
        done = end
    return "".join([*kept, text[done:]]) if kept else text


def has_request(text: str) -> bool:
    return bool(MARKS.found_in(text))


def start_of_open_request(text: str) -> int | None:
    """The start of the last request's line, if its text may go on past the end of `text`."""
    return _Requests(text, MARKS.found_in(text)).start_of_open_one()


class _Requests:
    def __init__(self, text: str, marks: list[Hit]) -> None:
        self._text, self._marks = text, marks
        self._starts = [start for _, start, _ in self._marks]
        self._open_at: int | None = None  # in the first line of a request that has no end yet

    def private_spans(self, around: Iterable[int] | None) -> Iterator[Span]:
        done = looked_at = 0
        for number in range(len(self._marks)) if around is None else self._marks_near(around):
            word, at, end = self._marks[number]
            if at < done or (at < looked_at and MARKS.words[word] == ESCAPED_BREAK):
                continue
            if MARKS.words[word] == ESCAPED_BREAK:
                looked_at = self._line_end(at)
            for span in self._spans(MARKS.words[word], at, end, done):
                yield span
                done = span[1] + 1

    def start_of_open_one(self) -> int | None:
        list(self.private_spans([len(self._text)]))
        return None if self._open_at is None else self._line_start(self._open_at)

    def _marks_near(self, places: Iterable[int]) -> Iterator[int]:
        """For each place, those in its line and in the last line before it that has one.

        Those may be a part of a user's bare text, so the last mark of such a text comes first.
        """
        done = 0
        for place in places if self._marks else ():
            if done < len(self._marks) and self._starts[done] < (line_end := self._line_end(place)):
                before = max(bisect_left(self._starts, self._line_start(place)) - 1, done)
                first = bisect_left(self._starts, self._line_start(self._starts[before]), done)
                earlier = range(first - 1, done - 1, -1)
                yield from islice((n for n in earlier if self._marks[n][0] in OF_MANY_LINES), 1)
                done = bisect_left(self._starts, line_end)
                yield from range(first, done)

    def _spans(self, mark: str, at: int, mark_end: int, done: int) -> Iterator[Span]:
        text = self._text
        if mark == ESCAPED_BREAK:
            strings = self._closed_strings(max(self._line_start(at), done), self._line_end(at))
            yield from (span for span in strings if ESCAPED_BREAK in text[span[0] : span[1] - 1])
        elif mark in BARE_MARKS:
            yield mark_end, self._end_of_bare_text(at)
        elif mark in DEBUG_MARKS:
            yield mark_end, self._end_of_debug_text(at, mark_end)
        elif mark in TOKEN_MARKS:
            if token := TOKEN.match(text, mark_end):
                yield token.span()
        elif mark in REQUEST_MARKS:
            yield from self._all_strings(at)
        elif not (mark[0].isalpha() and text[at - 1 : at].isalpha()):  # as in `context='...'`
            yield from self._field(at, at + len(mark.rstrip("['\"\\")))

    def _field(self, at: int, value_start: int) -> Iterator[Span]:
        """A string, or a list of them."""
        opening = FIELD_OPENING.match(self._text, value_start)
        is_list = opening is not None and "[" in opening[0]
        while opening:
            yield opening.end(), (end := self._end_of_string(opening[1], opening.end(), at))
            opening = NEXT_ITEM.match(self._text, end + len(opening[1])) if is_list else None

    def _all_strings(self, mark_at: int) -> Iterator[Span]:
        text, at, line_end = self._text, mark_at, self._line_end(mark_at)
        while opening := OPENING.search(text, at, line_end):
            quote, start = opening[0], opening.end()
            if (key := KEY.match(text, start)) and text.startswith(f"{quote}:", key.end()):
                at = start
                continue
            yield start, (end := self._end_of_string(quote, start, mark_at))
            if text.startswith("\n", end):
                return
            at = end + (len(quote) if quote in STRINGS else 0)
            line_end = line_end if at <= line_end else self._line_end(at)

    def _closed_strings(self, at: int, end: int) -> Iterator[Span]:
        while opening := OPENING.search(self._text, at, end):
            string = STRINGS.get(opening[0], TOKEN_IDS).match(self._text, opening.end(), end)
            if string is None:
                return
            yield opening.end(), string.start(1)
            at = string.end()

    def _end_of_string(self, quote: str, start: int, mark_at: int) -> int:
        """It may go on in later lines, if it was folded, split or unescaped. Or it was cut off."""
        text, line_end = self._text, self._line_end(start)
        is_wrapped = text.find('"', self._line_start(mark_at), mark_at) >= 0
        of_list = LOGPROBS if quote.startswith("_logprobs") else TOKEN_IDS
        pattern = (WRAPPED_STRINGS if is_wrapped else STRINGS).get(quote, of_list)
        at = start
        while string := pattern.match(text, at, line_end):
            if quote not in STRINGS or not IN_A_SENTENCE.match(text, at := string.end()):
                return string.start(1)
        if (string := pattern.match(text, start)) and END_OF_VALUE.match(text, string.end()):
            return string.start(1)
        if field := NEXT_FIELD.search(text, line_end, self._next_request(line_end)):
            return field.start()
        return self._end_of_bare_text(mark_at, line_end)

    def _next_request(self, at: int) -> int:
        later = islice(self._marks, bisect_left(self._starts, at), None)
        starts = (start for word, start, _ in later if MARKS.words[word] in REQUEST_MARKS)
        return next(starts, len(self._text))

    def _end_of_bare_text(self, mark_at: int, line_end: int | None = None) -> int:
        """Before the server's own next line, which is one of about the same time."""
        text = self._text
        end = self._line_end(mark_at) if line_end is None else line_end
        prefix = text[self._line_start(mark_at) : mark_at]
        time_s = read_prefix(prefix).clock_s
        # Python's logging may repeat the prefix, up to the caller's file, on each of the lines.
        repeated = prefix[: prefix.rfind("]") + 1] if ".py:" in prefix else None
        for line in islice(LINE.finditer(text, end), 0 if time_s is None else MOST_LINES):
            if repeated and text.startswith(repeated, line.start(1)):
                end = self._line_end(line.start(1))
            elif abs((read_prefix(line[1]).clock_s or -SOON_S) - (time_s or 0)) < SOON_S:
                return line.start()
        self._open_at = mark_at
        return end

    def _end_of_debug_text(self, mark_at: int, start: int) -> int:
        """Before the next debug line, or the timings of the task that has just got a token."""
        text = self._text
        own = DEBUG_LINE.search(text, start)
        end = own.start() if own else len(text)
        token_at = text.rfind(NEXT_TOKEN, max(mark_at - LONGEST_ANSWER, 0), mark_at)
        if token_at >= 0 and (task := TASK.search(text, self._line_start(token_at), token_at)):
            timings_at = text.find(task[0], start, end)
            end = end if timings_at < 0 else timings_at
        if end == len(text):
            self._open_at = mark_at if token_at < 0 else token_at
        line_break = text.rfind("\n", start, end)
        return end if line_break < 0 or (end == len(text) and text[-1] != "\n") else line_break

    def _line_start(self, at: int) -> int:
        return self._text.rfind("\n", 0, at) + 1

    def _line_end(self, at: int) -> int:
        end = self._text.find("\n", at)
        return len(self._text) if end < 0 else end
