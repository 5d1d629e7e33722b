"""The prompts and answers that a server may log. They are private, and can quote any log line."""

from __future__ import annotations

import re

from ahocorasick_rs import BytesAhoCorasick

from specprof.redaction import HIDDEN

# After one of these, all that is in quotes in the line is a user's.
REQUEST_MARKS = (
    *(b": prompt: ", b"Generated response "),  # vLLM
    *(b"Receive: obj=", b"Receive OpenAI: obj=", b"Finish: obj="),  # SGLang
    *(b"request.received", b"request.finished"),
    # llama.cpp's verbose log, and replies that people paste
    *(b'"prompt":', b'"messages":', b'"choices":'),
    *(rb'"prompt\":', rb'"messages\":', rb'"choices\":'),
    *(b'"index":0,"content":', b'  "content": "', b'  "text": "', b"Parsed message: "),
)
FINDER = BytesAhoCorasick(REQUEST_MARKS)
LONGEST_FOLDED_BYTES = 2**18
OPENING = re.compile(rb"""(?<=[\s=:,(\[{])(?:\\?"|')|_ids\\?['"]?[:=] ?\[""")
KEY = re.compile(rb"""\w{1,60}\\?['"]:""")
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
    kept, done, line_end = [], 0, 0
    for _, at, _ in FINDER.find_matches_as_indexes(lines):
        if at < line_end:
            continue
        is_wrapped = b'"' in lines[lines.rfind(b"\n", 0, at) + 1 : at]
        strings, line_end = WRAPPED_STRINGS if is_wrapped else STRINGS, _line_end(lines, at)
        while opening := OPENING.search(lines, at, line_end):
            start, pattern = opening.end(), strings.get(opening[0], TOKEN_IDS)
            if key := KEY.match(lines, start):
                at = key.end()
                continue
            string = pattern.match(lines, start, line_end)
            if string is None:  # the line was folded by a terminal, or else cut off
                string = pattern.match(lines, start, line_end + LONGEST_FOLDED_BYTES)
                string = string if string and END_OF_VALUE.match(lines, string.end()) else None
            kept += [lines[done:start], HIDDEN.encode()]
            done, at = string.span(1) if string else (line_end, line_end)
            line_end = line_end if at <= line_end else _line_end(lines, at)
    return b"".join([*kept, lines[done:]]) if kept else lines


def text_without_prompts(text: str) -> str:
    return without_prompts(text.encode(errors="replace")).decode(errors="replace")


def _line_end(lines: bytes, start: int) -> int:
    end = lines.find(b"\n", start)
    return len(lines) if end < 0 else end
