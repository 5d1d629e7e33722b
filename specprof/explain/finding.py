"""What a finding is."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str
    confirm: str = ""  # how to see whether the change helped
