"""Telling the drafters of a chain apart, by the object that each call is made on."""

from __future__ import annotations

import re
from collections.abc import Sequence

from specprof.collectors.engines.llamacpp.uprobes.probes import DRAFTER
from specprof.collectors.engines.llamacpp.uprobes.step import Step

OLD_NAMES = {"draft": "draft-simple", "eagle3": "draft-eagle3"}
MAP_K, MAP_K4V = "ngram-map-k", "ngram-map-k4v"


class Chain:
    def __init__(self, configured: Sequence[str]) -> None:
        self._configured = configured
        self._name_by_object: dict[int, str] = {}
        self._last_asked_by_owner: dict[int, str] = {}
        self._owner = 0
        self._asked: list[str] = []  # in this round of drafting
        self._asked_at_ns = 0

    def start_round(self, owner: int) -> None:
        self._owner, self._asked = owner, []

    def ask(self, step: Step, function: str, drafter: int, at_ns: int) -> None:
        """A drafter's time runs until the next one is asked, which saves probing its returns."""
        self.stop_clock(step, at_ns)
        name = self._name(function)
        self._name_by_object[drafter] = self._last_asked_by_owner[self._owner] = name
        self._asked.append(name)
        self._asked_at_ns = at_ns
        step.drafter_calls[name] += 1

    def stop_clock(self, step: Step, at_ns: int) -> None:
        if self._asked:
            step.drafter_ns[self._asked[-1]] += at_ns - self._asked_at_ns

    def name_of(self, drafter: int) -> str | None:
        return self._name_by_object.get(drafter)

    def last_asked_by(self, owner: int) -> str | None:
        return self._last_asked_by_owner.get(owner)

    def _name(self, function: str) -> str:
        found = re.fullmatch(DRAFTER, function)
        assert found is not None
        name = OLD_NAMES.get(found[1], found[1].replace("_", "-"))
        # One class serves both of these, and the plain one is asked first.
        is_taken = MAP_K in self._asked or MAP_K not in self._configured
        return MAP_K4V if name == MAP_K and MAP_K4V in self._configured and is_taken else name
