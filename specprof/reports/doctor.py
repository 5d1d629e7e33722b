"""`doctor`, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from specprof.model.doctor import Check
from specprof.redaction import cleaned
from specprof.reports import text
from specprof.reports.document import Document, Overflow, Section, Table, TableColumn

CHECK_COLUMNS = (TableColumn(width=9, gap=2), TableColumn(width=14), TableColumn())
FIX_COLUMNS = (TableColumn(width=3, gap=25), TableColumn())


def as_text(sections: dict[str, list[Check]]) -> str:
    shown = [
        Section(title.capitalize(), [table for check in checks for table in _tables(check)])
        for title, checks in sections.items()
    ]
    return text.render(Document(shown))


def as_json(sections: dict[str, list[Check]]) -> dict[str, Any]:
    listed = {title: list(map(_entry, checks)) for title, checks in sections.items()}
    return {"schema": 1, **listed}


def _entry(check: Check) -> dict[str, Any]:
    texts = {"detail": cleaned(check.detail), "fix": check.fix and cleaned(check.fix)}
    return {**asdict(check), **texts, "status": check.status.value}


def _tables(check: Check) -> Iterator[Table]:
    row = check.status.value, check.name, cleaned(check.detail)
    yield Table([row], CHECK_COLUMNS, Overflow.WRAPS_BETWEEN_WORDS)
    for at, line in enumerate(cleaned(check.fix or "").splitlines()):
        # A command stays on one line, to be copied, and a table keeps its columns.
        is_prose = line.endswith(".") and not line.startswith(" ")
        overflow = Overflow.WRAPS_BETWEEN_WORDS if is_prose else Overflow.RUNS_ON
        yield Table([("" if at else "->", line)], FIX_COLUMNS, overflow)
