"""`doctor`, for people and for programs."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import Any

from specprof.model.doctor import Check
from specprof.redaction import cleaned

WIDTH = 100
STATUS_WIDTH, NAME_WIDTH = 9, 14
INDENT = " " * (2 + STATUS_WIDTH + NAME_WIDTH)


def as_text(sections: dict[str, list[Check]]) -> str:
    return "\n\n".join(
        "\n".join([title.capitalize(), *(line for check in checks for line in _lines(check))])
        for title, checks in sections.items()
        if checks
    )


def as_json(sections: dict[str, list[Check]]) -> dict[str, Any]:
    listed = {title: list(map(_entry, checks)) for title, checks in sections.items()}
    return {"schema": 1, **listed}


def _entry(check: Check) -> dict[str, Any]:
    texts = {"detail": cleaned(check.detail), "fix": check.fix and cleaned(check.fix)}
    return {**asdict(check), **texts, "status": check.status.value}


def _lines(check: Check) -> list[str]:
    opening = f"  {check.status.value:<{STATUS_WIDTH}}{check.name:<{NAME_WIDTH}}"
    lines = _wrapped(cleaned(check.detail), opening, INDENT)
    fix = cleaned(check.fix or "").splitlines()
    for at, line in enumerate(fix):
        first = INDENT + ("   " if at else "-> ")
        # A command stays on one line, to be copied, and a table keeps its columns.
        is_prose = line.endswith(".") and not line.startswith(" ")
        lines += _wrapped(line, first, INDENT + "   ") if is_prose else [first + line]
    return lines


def _wrapped(text: str, first: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
