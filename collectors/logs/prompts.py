"""The prompts and answers that a server may log. They are private, and can quote any log line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from ahocorasick_rs import BytesAhoCorasick

from specprof.collectors.logs.prefix import LINE_START
from specprof.redaction import HIDDEN

# After one of these, all that is in quotes in the line is a user's.
REQUEST_MARKS = (
    *(b": prompt: ", b": params: SamplingParams(", b"Generated response "),  # vLLM
    *(b"Receive: obj=", b"Receive OpenAI: obj=", b"Finish: obj="),  # SGLang
    *(b'"request.received', b'"request.finished'),
    *(b"log_server_r: request: ", b"log_server_r: response: {"),
    # llama.cpp's verbose log, and replies that people paste
    *(b'"prompt":', b'"messages":', b'"choices":'),
    *(rb'"prompt\":', rb'"messages\":', rb'"choices\":'),
    *(b'"index":0,"content":', b"Parsed message: "),
    *(b'"index": 0,\n%s"content":' % (b" " * indent) for indent in (2, 4)),
)
FINDER = BytesAhoCorasick(REQUEST_MARKS)
LONGEST_FOLDED_BYTES = 2**18
SPLIT_BYTES = 16_000  # container runtimes split a line after about this many
OPENING = re.compile(rb"""(?<=[\s=:,(\[{])(?:\\?"|')|_ids\\?['"]?[:=] ?\[""")
KEY = re.compile(rb"\w{1,60}")
JSON_STRING = re.compile(rb'"[^"\\\n]*(?:(?:\\.|"")[^"\\\n]*)*(?:("(?=\s*(?:[,\]}]|\Z)))|"?)')
WRAPPED_LINE = re.compile(rb"[^\\]*(?:\\(?:[^n]|n(?=[ }\]]))[^\\]*)*")
OPEN_LIST = re.compile(rb" ?\[\r?\n")
LOG_LINE = re.compile(rf"{LINE_START.pattern}|\n(?:srv |slot |\x1b\[|\{{\")")
END_OF_VALUE = re.compile(rb"\n?[,)\]} ]")


def _string(plain: bytes, escape: bytes, closing: bytes) -> re.Pattern[bytes]:
    """From after its opening quote. The group is the closing one."""
    return re.compile(rb"(?s)%s*(?:(?:%s)%s*)*(%s)" % (plain, escape, plain, closing))


STRINGS = {q: _string(rb"[^%s\\]" % q, rb"\\\n.|\\[^\n]", q) for q in (b"'", b'"')}
# A log shipper that wraps each line in JSON escapes it once more.
WRAPPED_STRINGS = STRINGS | {
    b"'": _string(rb"[^'\\]", rb"\\\\(?:\\.|[^\\])|\\[^\\]", b"'"),
    b'\\"': _string(rb"[^\\]", rb'\\\\(?:\\.|[^\\])|\\[^\\"]', rb'\\"'),
}
TOKEN_IDS = re.compile(rb"[\d,.\s]*(.?)")


def without_prompts(lines: bytes) -> bytes:
    """The keys and numbers of a logged reply stay, since they can be its statistics."""
    if not any(sign in lines for sign in (b"'", b'":', b"_ids")):  # far quicker than the finder
        return lines
    kept, done, end = [], 0, 0
    for line_start, at, mark_end, enclosing_end in _marks(lines):
        if at < end:
            continue
        is_wrapped = enclosing_end or lines.find(b'"', line_start, at) >= 0
        strings = WRAPPED_STRINGS if is_wrapped else STRINGS
        column = at - line_start if OPEN_LIST.match(lines, mark_end) else None
        wrapped = WRAPPED_LINE.match(lines, at, enclosing_end) if enclosing_end else None
        end = wrapped.end() if wrapped else _request_end(lines, mark_end, column)
        while opening := OPENING.search(lines, at, end):
            start, pattern = opening.end(), strings.get(opening[0], TOKEN_IDS)
            if (key := KEY.match(lines, start)) and lines.startswith(opening[0] + b":", key.end()):
                at = key.end() + len(opening[0])
                continue
            string = pattern.match(lines, start, end)
            if string is None and (not wrapped or end - start >= SPLIT_BYTES):
                string = pattern.match(lines, start, end + LONGEST_FOLDED_BYTES)
                string = string if string and _is_folded(lines, *string.span()) else None
            kept += [lines[done:start], HIDDEN.encode()]
            done, at = string.span(1) if string else (end, end)
            end = end if at <= end else _request_end(lines, at, column)
    return b"".join([*kept, lines[done:]]) if kept else lines


def text_without_prompts(text: str) -> str:
    return without_prompts(text.encode(errors="replace")).decode(errors="replace")


def _marks(lines: bytes) -> Iterator[tuple[int, int, int, int | None]]:
    """Each one's line, start and end, and the end of the JSON string that a shipper put it in."""
    line_end = -1
    for _, at, mark_end in FINDER.find_matches_as_indexes(lines):
        if at > line_end:
            line_start, line_end = lines.rfind(b"\n", 0, at) + 1, _line_end(lines, at)
            strings = JSON_STRING.finditer(lines, line_start, line_end)
            string = next(strings, None)
        while string and string.end() <= at:
            string = next(strings, None)
        end = string.start(1) if string and string[1] and string.start() < at else None
        yield line_start, at, mark_end, end


def _request_end(lines: bytes, start: int, column: int | None) -> int:
    """With a column, the lines that are indented past it belong to a pretty-printed list."""
    end = _line_end(lines, start)
    while column is not None and end < len(lines):
        next_end = _line_end(lines, end + 1)
        if lines[end + 1 : next_end][column : column + 1] not in (b" ", b"\t"):
            break
        end = next_end
    return end


def _is_folded(lines: bytes, start: int, end: int) -> bool:
    """Whether a string goes on to a quote in a later line. If not, its own line was cut off."""
    if not END_OF_VALUE.match(lines, end):
        return False
    text = lines[lines.rfind(b"\n", 0, start) + 1 : _line_end(lines, end)]
    pieces = text.decode(errors="replace").split("\n")
    breaks = [(line, after) for line, after in pairwise(pieces) if len(line) < SPLIT_BYTES]
    log_lines = sum(bool(LOG_LINE.match(f"\n{after}")) for _, after in breaks)
    width = max(map(len, pieces))
    # A quoted log's line may begin a piece by chance. Then each piece fills the terminal's width.
    are_full = all(len(line) + len(after.lstrip().split(" ")[0]) >= width for line, after in breaks)
    return len(pieces) > 1 and (not log_lines or (are_full and 2 * log_lines <= len(breaks)))


def _line_end(lines: bytes, start: int) -> int:
    end = lines.find(b"\n", start)
    return len(lines) if end < 0 else end
