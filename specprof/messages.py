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
    HIDDEN,
    SECRET_NAME,
    own_homes,
    url_without_credentials,
    without_credentials,
)

SECRET_VARIABLE = re.compile(r"\w+_(KEY|TOKEN|PASS)")
SHORTEST_SECRET = 8  # anything shorter also occurs by chance, as a word or a number


def cleaned(message: str) -> str:
    for given, shown in _given_secrets():
        message = message.replace(given, shown)
    return _with_tilde(without_credentials(message, is_exempt=os.path.lexists))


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
        if len(value) < SHORTEST_SECRET or os.path.lexists(value):
            continue
        if SECRET_NAME.search(name) or SECRET_VARIABLE.fullmatch(name):
            found[value] = HIDDEN
        elif (url := url_without_credentials(value)) != value:
            found[value] = found[value.replace("//", "/")] = url  # the second, as pathlib has it
            password = value.rpartition("@")[0].split("://")[-1].split(":", 1)[-1]
            found |= {p: HIDDEN for p in (password, unquote(password)) if len(p) >= SHORTEST_SECRET}
    return sorted(found.items(), key=lambda pair: -len(pair[0]))


def _given_values() -> Iterator[tuple[str, str]]:
    """With the name of their variable or option."""
    yield from os.environ.items()
    for before, word in zip(sys.argv, sys.argv[1:], strict=False):
        if assigned := re.fullmatch(r"([\w-]+)=(.*)", word, re.DOTALL):
            yield assigned[1], assigned[2]
        else:
            yield before if re.fullmatch(r"-[\w-]+", before) else "", word


def _with_tilde(message: str) -> str:
    """In a command, it goes before the quotes, so that a shell expands it again."""
    for home in map(re.escape, own_homes()[:1]):
        message = re.sub(rf"(?<!\S)'{home}/([^'\n]*)'", lambda x: f"~/{shlex.quote(x[1])}", message)
        message = re.sub(rf"(?<![\w./-]){home}(?![\w-]|\.\w)", "~", message)
    return message
