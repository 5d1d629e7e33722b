"""Saved or pasted Prometheus text, which may hold several scrapes."""

from __future__ import annotations

import re
from dataclasses import replace

from prometheus_client.parser import parse_labels
from prometheus_client.samples import Sample

from specprof.collectors.logs.single import Line
from specprof.collectors.logs.totals import MAYBE_CUT
from specprof.collectors.polling.scrape import read_scrape
from specprof.collectors.windows import Window
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS

MOST_SERIES = 50_000
WHOLE_FLOAT = re.compile(r".*(\.0|e[+-]\d\d)")  # as Python's client ends a count

Scrape = dict[tuple[str, str], float]  # by name and labels


class SavedMetrics:
    """Counters run from a server's start, so of each start the last scrape counts."""

    def __init__(self) -> None:
        self._finished: list[Scrape] = []
        self._whole: Scrape = {}
        self._current: Scrape = {}
        self._has_floats = self._may_be_cut = False

    def take(self, line: Line) -> None:
        name, text = line.values["name"], line.values["value"]
        is_whole = bool(WHOLE_FLOAT.fullmatch(text))
        may_be_cut = "is_cut" in line.values and not is_whole
        self._has_floats |= is_whole and not name.startswith("llamacpp")
        if name.endswith(("_bucket", "_created")) or (may_be_cut and self._has_floats):
            return
        self._may_be_cut |= may_be_cut
        key = (name, line.values.get("labels", "").strip())
        if key in self._current:
            self._end_scrape()
        if len(self._current) >= MOST_SERIES:
            raise SpecprofError(f"the metrics have over {MOST_SERIES:,} series. Save one server's.")
        self._current[key] = float(text)

    def runs(self) -> list[tuple[Facts, list[Window]]]:
        self._end_scrape()
        runs, errors = [], []
        for scrape in filter(None, (*self._finished, self._whole)):
            try:
                runs += read_scrape(filter(None, map(_sample, scrape, scrape.values())))
            except SpecprofError as error:
                errors.append(error)
        if errors and not runs:
            raise errors[-1]
        doubt = [MAYBE_CUT] * self._may_be_cut
        return [(replace(facts, notices=facts.notices + doubt), windows) for facts, windows in runs]

    def _end_scrape(self) -> None:
        current, self._current = self._current, {}
        counters = (key for key in current if key[0].endswith("_total"))
        if any(current[key] < self._whole.get(key, 0) for key in counters):
            self._finished = [*self._finished[1 - MOST_ITEMS :], self._whole]
        elif current.keys() < self._whole.keys():
            return  # it was cut, and its counters would not fit the earlier ones
        self._whole = current


def _sample(key: tuple[str, str], value: float) -> Sample | None:
    try:
        return Sample(key[0], parse_labels(key[1][1:-1].replace('", ', '",')), value)
    except (ValueError, IndexError):
        return None
