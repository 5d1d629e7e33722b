"""The names in a piece of advice, checked against what a release defines."""

import re
import shlex
from collections.abc import Iterator

from specprof.explain.advice.case import release
from specprof.explain.advice.choosing import ENGINES, quoted_names

# Each name that a release defines, with the words that it takes as a value.
Defined = dict[str, set[str]]
OPEN_VALUE = re.compile(r"\d+|\{\w+\}|true|false|FILE|MODEL|TEXT")


def names_in(span: str) -> Iterator[tuple[str, str | None]]:
    """Each name in a backticked span, with its value. A program's flags carry its name."""
    if found := re.fullmatch(r'("\w+")(?:: "?([^"]+)"?)?|(\w+)(?:=(\S+))?', span):
        yield found[1] or found[3], found[2] or found[4]
        return
    if re.fullmatch(r"\{\w+\}", span):  # a value alone, such as the content of a file
        return
    words = shlex.split(span)
    program = "" if words[0].startswith("-") else f"{words.pop(0)} "
    if program and not words:
        yield program.strip(), None
    while words:  # a stray word is taken for a name, so that nothing goes unchecked
        name = words.pop(0)
        yield program + name, words.pop(0) if words and not words[0].startswith("-") else None


def lacking(text: str, defined: Defined) -> list[str]:
    found = []
    for span in quoted_names(text):
        for name, value in names_in(span):
            if name not in defined:
                found.append(name)
            elif value and not OPEN_VALUE.fullmatch(value) and value not in defined[name]:
                found.append(f"{name} {value}")
    return found


def check_advice(engine: str, version: str, defined: Defined) -> tuple[int, list[str]]:
    """How many rows name something, and the names that this release lacks.

    A release that is newer than any checked is held to the rows that have no end.
    """
    advice = ENGINES[engine].ADVICE
    texts = [text for case, text in advice.items() if case.holds_in(release(version))]
    missing = {name for text in texts for name in lacking(text, defined)}
    return len(list(filter(quoted_names, texts))), sorted(missing)
