"""One line of the self-test's result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class Status(Enum):
    PASS = "pass"
    FAIL = "fail"
    INFO = "info"  # measured, with nothing to hold it to


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    figures: Mapping[str, Any] = field(default_factory=dict)


def judged(name: str, has_passed: bool, detail: str, **figures: Any) -> Check:
    return Check(name, Status.PASS if has_passed else Status.FAIL, detail, figures)


def noted(name: str, detail: str, **figures: Any) -> Check:
    return Check(name, Status.INFO, detail, figures)
