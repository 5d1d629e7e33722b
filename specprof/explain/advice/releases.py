"""The releases of each engine that the advice was checked against."""

from __future__ import annotations

import re

from specprof.model.facts import Facts

Release = tuple[int, ...]

CHECKED = {
    "vllm": ("0.10.2", "0.36.0"),
    "sglang": ("0.5.3", "1.0.1"),
    "llamacpp": ("7423", "9222"),
    "transformers": ("5.27.1", "5.27.1"),
}
# conda-forge's llama.cpp counts the commits of its recipe, so it calls itself build 1 or 181.
BUILD_BY_COMMIT = {"23b5058": "7423", "e351281": "7880", "2143fe1": "8646", "3c585b3": "9222"}
BUILD = re.compile(r"b?([0-9]{1,6})(?: \(([0-9a-f]{7})[0-9a-f]*\))?")
# A development build or a release candidate does not match: its source was never checked.
PUBLISHED = re.compile(r"v?((?:[0-9]{1,4}\.){2}[0-9]{1,4}(?:\.post[0-9]{1,4})?)(?:\+[\w.]+)?")


def release(number: str) -> Release:
    return tuple(map(int, re.findall("[0-9]+", number)))


def checked_release(facts: Facts) -> Release | None:
    """None unless the server's version lies in the range that was checked."""
    is_build = facts.engine == "llamacpp"
    found = (BUILD if is_build else PUBLISHED).fullmatch(facts.version or "")
    if found is None or facts.engine not in CHECKED:
        return None
    number = BUILD_BY_COMMIT.get(found[2], found[1]) if is_build else found[1]
    oldest, newest = map(release, CHECKED[facts.engine])
    return release(number) if oldest <= release(number) <= newest else None
