"""What may be said to the user: no credentials, and paths that still work without naming a home."""

from __future__ import annotations

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from functools import cache
from typing import TextIO
from urllib.parse import unquote

from specprof.redaction import (
    END_OF_HOME,
    FILE_NAME,
    HIDDEN,
    KEY_SHAPE,
    SECRET_NAME,
    own_homes,
    url_without_credentials,
    without_credentials,
)

OTHER_SECRET_NAME = re.compile(r"\w+_(TOKEN|PASS)|--token|-hft")
KEY_LIST_OPTION = re.compile(r"--api[-_]keys?")  # vLLM takes several words, llama.cpp commas
QUOTED_OR_WORD = re.compile(r"""(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*"|[^\s'"]+""")
SHORTEST_SECRET = 8  # anything shorter also occurs by chance, as a word or a number


def cleaned(message: str) -> str:
    for given, shown in _given_secrets():
        message = message.replace(given, shown)
    return _without_own_home(without_credentials(message, is_exempt=os.path.lexists))


class CleanedStream(io.TextIOBase):
    """For standard error, where click, warnings, libraries and tracebacks write too."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def write(self, text: str) -> int:
        self._stream.write(cleaned(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


@cache
def _given_secrets() -> list[tuple[str, str]]:
    """Each with what to show for it. These are known whole, so they are found in any sentence."""
    found = {}
    for name, value in _given_values():
        if len(value) < SHORTEST_SECRET or os.path.lexists(value) or re.fullmatch(FILE_NAME, value):
            continue
        is_key = name.upper().endswith("KEY") and KEY_SHAPE.search(value)  # unlike CACHE_KEY=main
        if is_key or SECRET_NAME.search(name) or OTHER_SECRET_NAME.fullmatch(name):
            found[value] = HIDDEN
        elif (url := url_without_credentials(value)) != value:
            found[value] = found[value.replace("//", "/")] = url  # the second, as pathlib has it
            login = value.rpartition("@")[0] if HIDDEN in url else ""
            password = login.split("://")[-1].split(":", 1)[-1]
            found |= {p: HIDDEN for p in (password, unquote(password)) if len(p) >= SHORTEST_SECRET}
    return sorted(found.items(), key=lambda pair: -len(pair[0]))


def _given_values() -> Iterator[tuple[str, str]]:
    """With the name of their variable or option."""
    yield from os.environ.items()
    scripts = (word.split() for word in sys.argv[1:] if " -" in word)  # of sh -c
    for words in (sys.argv[1:], *scripts):
        option = ""
        for word in words:
            assigned = re.fullmatch(r"([\w-]+)=(.*)", word, re.DOTALL)
            name, value = assigned.groups() if assigned else (option, word)
            if re.fullmatch(r"-[\w-]+", word):
                option = word
            elif KEY_LIST_OPTION.fullmatch(name):
                yield from ((name, key) for key in value.split(","))
            else:
                option = ""
                yield name, value


def _without_own_home(message: str) -> str:
    """Written so that a shell expands it again: `~` only begins a word, and never in quotes."""
    homes = own_homes()
    # With two, the shell may be the caller's or, after `sudo -i`, root's.
    if len(homes) != 1 or (folder := homes.pop()) not in message:
        return message
    home = re.compile(rf"(?<![\w./~-]){re.escape(folder)}{END_OF_HOME}")

    def shortened(found: re.Match[str]) -> str:
        text, begins_word = found[0], not message[found.start() - 1 : found.start()].strip()
        if not home.search(text):
            return text
        if begins_word and text.startswith(f"'{folder}/"):
            return f"~/{shlex.quote(text[len(folder) + 2 : -1])}"
        if text[0] == "'":
            if re.search(r'[$`"\\!]', text):  # which double quotes would change
                return home.sub("""'"$HOME"'""", text)
            text = f'"{text[1:-1]}"'
        if begins_word and home.match(text, len(text) - len(text.lstrip("(`"))):
            text = home.sub("~", text, count=1)
        return home.sub("$HOME", text)

    return QUOTED_OR_WORD.sub(shortened, message)
