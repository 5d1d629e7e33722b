"""One row of the advice table: a sentence, and when it is given."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from specprof.explain.advice.releases import release
from specprof.explain.advice.server import Server
from specprof.model.traits import Release


def quoted_names(text: str) -> list[str]:
    """All that the text puts in backticks, but specprof's own commands."""
    return [span for span in re.findall("`([^`]*)`", text) if not span.startswith("specprof ")]


@dataclass(frozen=True)
class Row:
    causes: str  # separated by spaces
    place: int  # among the cause's sentences; the first row that fits takes it
    text: str  # every name of the engine's goes in backticks, where the tests find it
    when: Callable[[Server], object] = lambda _: True
    since: str | None = None
    before: str | None = None
    numbers: Callable[[Server], dict[str, int | None]] = lambda _: {}

    def holds_in(self, checked: Release | None) -> bool:
        if checked is None:
            return not (quoted_names(self.text) or self.since or self.before)
        has_begun = self.since is None or release(self.since) <= checked
        return has_begun and (self.before is None or checked < release(self.before))

    def sentence(self, server: Server) -> str | None:
        """None if the row does not fit this server, or needs a number that is not known."""
        if not self.when(server):
            return None
        numbers = server.numbers | self.numbers(server)
        is_known = all(numbers[name] is not None for name in re.findall(r"{(\w+)}", self.text))
        return self.text.format_map(numbers) if is_known else None
