"""The numbered objects of a JSON Lines file, however it was saved."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any

from specprof.collectors.user_files import BAD_GZIP, UserFile
from specprof.errors import SpecprofError

MOST_LINE_CHARACTERS = 16_000_000
ONE_A_LINE = "Put one JSON object on each line: `jq -c '.[]'` does that for an array."


def bad_line(name: str, number: int, problem: object) -> SpecprofError:
    return SpecprofError(f"line {number} of {name} {problem}")


def numbered_objects(file: UserFile) -> Iterator[tuple[int, dict[str, Any]]]:
    name, number = file.name, 1
    # Decoding runs ahead of the lines, so a bad byte is let through, and found in its own line.
    text = file.text("surrogateescape")
    try:
        for number in itertools.count(1):
            line = text.readline(MOST_LINE_CHARACTERS + 1)
            if not line:
                return
            if len(line.removesuffix("\n")) > MOST_LINE_CHARACTERS:
                problem = f"is longer than {MOST_LINE_CHARACTERS:,} characters. {ONE_A_LINE}"
                raise bad_line(name, number, problem)
            if line := line.lstrip("\ufeff").rstrip():  # `cat` leaves each file's mark in place
                yield number, _parsed(line, name, number)
    except UnicodeError:
        raise bad_line(name, number, "is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (EOFError, *BAD_GZIP):
        raise bad_line(name, number, "is in damaged or cut gzip data. Copy it again.") from None


def _parsed(line: str, name: str, number: int) -> dict[str, Any]:
    line.encode()  # raises for a byte that was let through
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})."
        raise bad_line(name, number, f"{problem} {ONE_A_LINE}") from None
    except (RecursionError, ValueError):
        raise bad_line(name, number, "nests too deeply, or has too long a number.") from None
    if not isinstance(value, dict):
        raise bad_line(name, number, f"is not a JSON object. {ONE_A_LINE}")
    return value
