"""Reading an engine's numbers a column at a time. `copying` describes the columns."""

from __future__ import annotations

from typing import Any

from specprof.collectors.probe.copying import EACH_ITEM, OPTIONAL_ATTRIBUTE, PLAIN_ATTRIBUTE, Route
from specprof.collectors.probe.core.stamper import packer
from specprof.records import ABSENT


class Copier:
    def __init__(self, routes: tuple[Route, ...], /) -> None:
        self._routes = routes

    def copy(self, *roots: Any) -> bytes:
        words: list[int] = []
        for root, moves in self._routes:
            values = [roots[root]]
            for kind, what in moves:
                if kind == PLAIN_ATTRIBUTE:
                    values = [None if each is None else getattr(each, what) for each in values]
                elif kind == OPTIONAL_ATTRIBUTE:
                    values = [getattr(each, what, None) for each in values]
                elif kind == EACH_ITEM:
                    values = [item for each in values if each is not None for item in each]
                else:
                    values = [None if each is None else what(each) for each in values]
            words.append(len(values))
            words += [ABSENT if each is None else each for each in values]
        return packer(len(words))(*words)
