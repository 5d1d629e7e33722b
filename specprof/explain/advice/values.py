"""What a sentence of advice puts in its braces. A sentence that lacks a value is not given."""

from __future__ import annotations

from typing import NamedTuple


class Change(NamedTuple):
    """Of a setting. Only a recorded value counts as its present one."""

    present: float | None
    suggested: float

    def __str__(self) -> str:
        start = "" if self.present is None else f"from {self.present:.10g} "
        return f"{start}to {self.suggested:.10g}"


# Text is made of numbers and of specprof's own words, and never comes from a server.
Values = dict[str, int | str | Change | None]


def lowered(present: float | None, suggested: float | None) -> Change | None:
    if suggested is None or (present is not None and present <= suggested):
        return None
    return Change(present, suggested)


def raised(present: float | None, suggested: float | None) -> Change | None:
    if suggested is None or (present is not None and present >= suggested):
        return None
    return Change(present, suggested)
