"""Dropping the origins that were guessed wrongly, from a word or an ID before a line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from specprof.collectors.logs.entries import Entry

SAMPLE_ENTRIES = 5000


def without_lone_guesses(entries: Iterator[Entry]) -> Iterator[Entry]:
    """A server's name stands before several lines. A remark, or a record's ID, before only one."""
    sample = list(islice(entries, SAMPLE_ENTRIES))
    printers = [entry.prefix.printer for entry in sample]
    lines = Counter(printer.origin for printer in printers)
    lone = {each.origin for each in printers if each.is_guess and lines[each.origin] == 1} - {""}
    if len(lone) == SAMPLE_ENTRIES:
        return map(_without_guess, chain(sample, entries))
    if len(lone) == len(sample) and len({entry.line for entry in sample}) == 1:
        return iter(sample)  # the same line, once from each server
    kept = (_without_guess(e) if e.prefix.printer.origin in lone else e for e in sample)
    return chain(kept, entries)


def _without_guess(entry: Entry) -> Entry:
    if (printer := entry.prefix.printer).is_guess:
        entry.prefix = entry.prefix._replace(printer=printer._replace(origin=""))
    return entry
