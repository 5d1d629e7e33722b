"""What `specprof doctor --self-test` found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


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
