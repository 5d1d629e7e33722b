"""Cutting a text of any size into pieces of whole lines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from specprof.collectors.logs.patterns import CUT
from specprof.collectors.logs.prefix import LINE_START
from specprof.collectors.logs.scanning.prompts.hiding import start_of_open_request
from specprof.errors import SpecprofError

CHUNK_CHARACTERS = 2 * 2**20
LONGEST_LINE = 8 * 2**20
LONGEST_FOLDED_LINE = 4096
LONGEST_OPEN_REQUEST = 2**18


def whole_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Pieces that each end with a line break. A last line without one gets CUT before it."""
    rest = ""
    for block in blocks:
        lines, line_break, after = block.rpartition("\n")
        if len(rest) + (block.find("\n") if line_break else len(block)) > LONGEST_LINE:
            raise SpecprofError(
                f"{name} has a line of over {LONGEST_LINE >> 20} MiB, which is more than a log may "
                "have. Leave it out, for example with `cut -c 1-100000`."
            )
        if line_break:
            yield f"{rest}{lines}\n"
        rest = after if line_break else rest + block
    if rest:
        yield f"{rest}{CUT}\n"


def chunks(pieces: Iterable[str]) -> Iterator[str]:
    """Large enough to scan quickly. A folded line, or a prompt of many lines, stays in one."""
    pending: list[str] = []
    size = 0
    for piece in pieces:
        pending.append(piece)
        if (size := size + len(piece)) >= CHUNK_CHARACTERS:
            text = "".join(pending)
            end = _last_safe_end(text)
            yield text[:end]
            pending, size = [text[end:]], 0
    if text := "".join(pending):
        yield text


def _last_safe_end(text: str) -> int:
    starts = LINE_START.finditer(text, max(len(text) - LONGEST_FOLDED_LINE, 0))
    end = max((start.end() for start in starts), default=len(text))
    tail = max(end - LONGEST_OPEN_REQUEST, 0)
    request_start = start_of_open_request(text[tail:end])
    if request_start is not None and (request_start or not tail):  # or its start is out of sight
        return tail + request_start
    return end
