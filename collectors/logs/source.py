"""Logs, saved metrics and pasted replies as an ordinary recording."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from specprof.collectors.logs.merging import AT
from specprof.collectors.logs.reading import Reading
from specprof.collectors.logs.runs import MOST_RUNS, Run
from specprof.collectors.logs.text import Text
from specprof.collectors.windows import LARGEST, Window, facts_of_runs, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.recording.writer import Writer
from specprof.records import ABSENT
from specprof.version import __version__

TAKEN_AS_OFF = "it has no line of speculation, so speculation is taken to be off"


class NoStatistics(SpecprofError):
    """The text may be something else altogether."""


class Read(NamedTuple):
    facts: Facts
    tables: Tables  # numbered as the first run, from window 0
    speculates: bool


def record_logs(texts: Iterable[Text], output: Path, advance: Callable[[int], None]) -> None:
    """Each text has runs of its own. `advance` is told how many bytes were read in all."""
    runs: list[Read] = []
    left_out = earlier_bytes = 0
    for text in texts:
        reading = Reading(text.name)
        for chunk in text.chunks():
            reading.take(chunk)
            advance(earlier_bytes + text.read_bytes)
        runs += read_runs(reading, text)
        left_out += reading.left_out + len(runs[:-MOST_RUNS])
        runs, earlier_bytes = runs[-MOST_RUNS:], earlier_bytes + text.read_bytes

    notices = [f"{left_out:,} earlier runs are left out"] * (left_out > 0)
    tables: Tables = {}
    described, first_window = [], 0
    for number, (facts, own, _) in enumerate(runs):
        for name, (rows,) in own.items():
            rows[:, 0] += first_window
            tables.setdefault(name, []).append(rows)
        for rows in own.get("windows", []):
            rows[:, 1], first_window = number, first_window + len(rows)
        described.append(replace(facts, run=number, notices=facts.notices + notices))
    facts = facts_of_runs(described, [run.speculates for run in runs])
    writer = Writer(output)
    try:
        writer.append(tables, replace(facts, ended="the text ended", specprof_version=__version__))
    finally:
        writer.close()


def read_runs(reading: Reading, text: Text) -> list[Read]:
    runs = [_from_log(run, text.notices) for run in reading.finish()]
    try:
        scraped = reading.metrics.runs()
    except SpecprofError as error:
        if not runs:
            raise SpecprofError(f"{text.name}: {error}") from None
        scraped = []
    runs += [
        Read(facts, window_tables(windows), any(w.accepted or w.drafted for w in windows))
        for facts, windows in scraped
    ]
    if not runs:
        raise NoStatistics(
            f"{text.name} is not a specprof recording or a trace, and has no whole line of "
            "statistics from vLLM (`Avg generation throughput`, `SpecDecoding metrics`), SGLang "
            "(`Decode batch`) or llama.cpp (`eval time`, `statistics`). Servers print those under "
            "load, some to standard error, so pipe with `2>&1`."
        )
    return runs


def _from_log(run: Run, notices: list[str]) -> Read:
    table = run.table()
    table[:, AT["is_total"]] = np.nan_to_num(table[:, AT["is_total"]])
    rows = np.where((table >= 0) & (table < LARGEST), table.round(), ABSENT).astype(np.int64)
    last = Window(drafts=run.positioned_drafts, drafters=run.drafters)
    last.by_position = (run.drafts_by_position / max(run.positioned_drafts, 1)).tolist()
    tables = window_tables([last], len(rows) - 1) if len(rows) else {}
    tables["windows"] = [np.column_stack([np.arange(len(rows)), rows])]
    is_off = (
        (rows[:, AT["accepted"]] == 0).any() and not run.speculates and "model" not in run.facts
    )
    replicas = len(np.unique(rows[:, AT["replica"]][rows[:, AT["replica"]] != ABSENT]))
    facts = run.facts | {
        "source": "log",
        "engine": run.engine,
        "label": run.label or None,
        "replicas": max(replicas, 1),
        "absent": run.absent,
        "estimated": run.estimated,
        "notices": [*run.notices, *notices, *[TAKEN_AS_OFF] * bool(is_off)],
    }
    return Read(Facts().updated(facts), tables, run.speculates)
