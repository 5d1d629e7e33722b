"""What the self-test found, and how that is shown to people and to programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from specprof.reports import text
from specprof.reports.document import Document, Paragraph, Section, Table, TableColumn

COLUMNS = (TableColumn(width=6, gap=6), TableColumn(width=14), TableColumn())


class Grade(Enum):
    PASS = "pass"
    FAIL = "fail"
    INFO = "info"  # measured, with nothing to hold it to


@dataclass(frozen=True)
class SelfTestCheck:
    name: str
    status: Grade
    detail: str
    figures: Mapping[str, Any] = field(default_factory=dict)


class PartResult(NamedTuple):
    name: str
    about: str
    checks: list[SelfTestCheck]
    duration_s: float

    @property
    def has_passed(self) -> bool:
        return all(check.status is not Grade.FAIL for check in self.checks)


def judged(name: str, has_passed: bool, detail: str, **figures: Any) -> SelfTestCheck:
    return SelfTestCheck(name, Grade.PASS if has_passed else Grade.FAIL, detail, figures)


def noted(name: str, detail: str, **figures: Any) -> SelfTestCheck:
    return SelfTestCheck(name, Grade.INFO, detail, figures)


def versions_text(versions: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'unknown'}" for name, version in versions.items())


def result_text(result: PartResult) -> str:
    outcome = "pass" if result.has_passed else "FAIL"
    title = f"{outcome}  {result.name}: {result.about} ({result.duration_s:.0f} s)"
    rows = [
        ("FAIL" if check.status is Grade.FAIL else check.status.value, check.name, check.detail)
        for check in result.checks
    ]
    return "\n" + text.render(Document([Section(blocks=[Paragraph(title), Table(rows, COLUMNS)])]))


def summary_text(results: Sequence[PartResult]) -> str:
    failed = [result.name for result in results if not result.has_passed]
    summary = f"\n{len(results) - len(failed)} of {len(results)} parts passed."
    return f"{summary} Failed: {', '.join(failed)}." if failed else summary


def as_json(versions: Mapping[str, str | None], results: Sequence[PartResult]) -> dict[str, Any]:
    return {
        "schema": 1,
        "passed": all(result.has_passed for result in results),
        "versions": {name.lower(): version for name, version in versions.items()},
        "parts": [
            {
                "name": result.name,
                "passed": result.has_passed,
                "duration_s": round(result.duration_s, 1),
                "checks": [vars(check) | {"status": check.status.value} for check in result.checks],
            }
            for result in results
        ],
    }
