"""Saved or pasted Prometheus text, which may hold several scrapes.

This only picks the samples out of a paste, and tells the scrapes apart. Each is then parsed and
read as one from a running server is.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from specprof.collectors.logs.patterns import CUT, Line, Values
from specprof.collectors.logs.summaries import MAYBE_CUT
from specprof.collectors.windows import Window
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.untrusted import MOST_ITEMS

MOST_SERIES = 50_000
EXPONENT = re.compile(r"e[+-]\d\d$")

Scrape = dict[tuple[str, str], float]  # by name and labels
ScrapedRuns = list[tuple[Facts, list[Window]]]
ReadScrape = Callable[[list[str]], ScrapedRuns]  # from lines of Prometheus text


def sample_line(engines: Sequence[str]) -> Line:
    """Also a row of the table on Prometheus's own page. Buckets, most of a scrape, have no use."""
    return Line(
        rf"(?P<name>(?:{'|'.join(engines)}):[a-z_]{{1,100}})(?<!_bucket)(?<!_created)"
        r"(?P<labels> \{[^{}]{0,2000}\})?[\s|]{1,40}(?P<value>(?:NUM)(?:[eE][+-]?\d{1,3})?)"
        rf"(?P<is_cut>[.eE+-]{{0,2}}{CUT})?",
        keywords=tuple(f"{engine}:" for engine in engines),
    )


class SavedMetrics:
    """Counters run from a server's start, so of each start the last scrape counts."""

    def __init__(self, read_scrape: ReadScrape) -> None:
        self._read_scrape = read_scrape
        self._finished: list[Scrape] = []
        self._whole: Scrape = {}
        self._current: Scrape = {}
        self._has_point_zero = self._may_be_cut = False

    def take(self, values: Values) -> None:
        name, text = values["name"], values["value"]
        # Python's client ends each count with ".0" or an exponent, so there a cut one shows.
        self._has_point_zero |= text.endswith(".0")
        may_be_cut = bool(values["is_cut"]) and not (text.endswith(".0") or EXPONENT.search(text))
        if may_be_cut and self._has_point_zero:
            return
        self._may_be_cut |= may_be_cut
        key = (name, (values["labels"] or "").strip())
        if key in self._current:
            self._end_scrape()
        if len(self._current) >= MOST_SERIES:
            raise SpecprofError(f"the metrics have over {MOST_SERIES:,} series. Save one server's.")
        self._current[key] = float(text)

    def runs(self) -> ScrapedRuns:
        self._end_scrape()
        runs, errors = [], []
        for scrape in filter(None, (*self._finished, self._whole)):
            lines = [f"{name}{labels} {value}" for (name, labels), value in scrape.items()]
            try:
                runs += self._read_scrape(lines)
            except SpecprofError as error:
                errors.append(error)
        if errors and not runs:
            raise errors[-1]
        doubt = [MAYBE_CUT] if self._may_be_cut else []
        return [(replace(facts, notices=facts.notices + doubt), windows) for facts, windows in runs]

    def _end_scrape(self) -> None:
        current, self._current = self._current, {}
        counters = (key for key in current if key[0].endswith("_total"))
        if any(current[key] < self._whole.get(key, 0) for key in counters):
            self._finished = [*self._finished[1 - MOST_ITEMS :], self._whole]
        elif current.keys() < self._whole.keys():
            return  # it was cut, and its counters would not fit the earlier ones
        self._whole = current
