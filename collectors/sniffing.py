"""Telling text that may be a log from recordings and traces, by a file's first bytes."""

from __future__ import annotations

from specprof.collectors.logs.text import start_of
from specprof.collectors.traces.files import TRACE_KEYS

MOST_ODD_SHARE = 0.1
USUAL_CONTROLS = frozenset("\t\n\r\x1b\b")


def is_text(head: bytes, suffix: str) -> bool:
    text = start_of(head)
    if not text:  # zeros: a log that was truncated under its writer, or a damaged recording
        return suffix != ".specprof"
    odd = sum(c == "\ufffd" or (c < " " and c not in USUAL_CONTROLS) for c in text)
    if odd > MOST_ODD_SHARE * len(text) or text.startswith("SQLite format"):
        return False
    return not (is_json(head) and any(key.decode() in text for key in TRACE_KEYS))


def is_json(head: bytes) -> bool:
    """A log can begin with a bracket too."""
    return "".join(start_of(head).split()).startswith(('{"', "[{"))
