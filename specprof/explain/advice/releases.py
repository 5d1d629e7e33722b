"""The releases of each engine that the advice was checked against."""

from __future__ import annotations

import re

from specprof.model.facts import Facts
from specprof.model.traits import Release

CHECKED = {
    "vllm": ("0.10.2", "0.36.0"),
    "sglang": ("0.5.3", "1.0.1"),
    "llamacpp": ("7423", "9222"),
    "transformers": ("5.27.1", "5.27.1"),
}


def release(number: str) -> Release:
    return tuple(map(int, re.findall("[0-9]+", number)))


def checked_release(facts: Facts) -> Release | None:
    """None unless the server's version lies in the range that was checked."""
    running = facts.traits.release
    if running is None or facts.engine not in CHECKED:
        return None
    oldest, newest = map(release, CHECKED[facts.engine])
    return running if oldest <= running <= newest else None
