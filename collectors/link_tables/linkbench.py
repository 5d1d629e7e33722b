"""The tables that `specprof linkbench` prints, as text or as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from specprof.model.link import LinkTable

HEADING = re.compile(r"linkbench: all-reduce of (\d{1,6}) ranks? on (cuda|cpu)")
ROW = re.compile(r"(?<![\d.])([1-9]\d{0,11}) B (\d{1,8}(?:\.\d+)?) us\b")
JSON_KEY = '"latency_us"'
MOST_JSON_STARTS = 200
LONGEST_LATENCY_US = 1e8


def text_tables(lines: list[str]) -> list[LinkTable]:
    tables, last_size = [LinkTable({}, "linkbench")], 0
    for line in lines:
        if heading := HEADING.search(line):
            tables.append(LinkTable({}, "linkbench", int(heading[1]), heading[2]))
            last_size = 0
        elif (row := ROW.search(line)) and float(row[2]) > 0:
            if int(row[1]) < last_size:
                tables.append(LinkTable({}, "linkbench"))
            last_size = int(row[1])
            tables[-1].latency_us[last_size] = float(row[2])
    return [table for table in tables if table.latency_us]


def json_tables(lines: list[str]) -> Iterator[LinkTable]:
    if not any(JSON_KEY in line for line in lines):
        return
    at, starts = 0, 0
    while at < len(lines) and starts < MOST_JSON_STARTS:
        column, length = lines[at].find("{"), 1
        if column >= 0:
            starts += 1
            # Whatever stands before the brace, such as a log's prefix, stands before every line.
            text = "\n".join(line[column:] for line in lines[at:]).replace("\xa0", " ")
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                document, end = json.JSONDecoder().raw_decode(text)
                length += text.count("\n", 0, end)
                yield _from_json(document)
        at += length


def _from_json(document: dict[str, Any]) -> LinkTable:
    latency_us = {row["bytes"]: row["latency_us"] for row in document["sizes"]}
    is_sound = all(
        type(size) is int and 0 < size < 2**40 and 0 < us < LONGEST_LATENCY_US
        for size, us in latency_us.items()
    )
    ranks, device = document["ranks"], document["device"]
    if not (latency_us and is_sound and type(ranks) is int and device in ("cuda", "cpu")):
        raise ValueError("not linkbench's")
    return LinkTable(latency_us, "linkbench", ranks, device)
