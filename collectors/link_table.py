"""Reading the file of `--link`: the output of `linkbench` or nccl-tests, saved or pasted."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from specprof.analysis.link import LinkTable
from specprof.collectors.link_table_nccl import nccl_tables
from specprof.errors import SpecprofError

MOST_BYTES = 16 * 2**20
GZIP_MAGIC = b"\x1f\x8b"
LONGEST_LINE = 2000
LONGEST_LATENCY_US = 1e8
HOW_TO_MAKE = (
    "Make one with `specprof linkbench -o FILE`, or save the output of nccl-tests' "
    "`all_reduce_perf -b 1K -e 16M -f 2 -g GPUS`."
)
TABLE_DECORATION = re.compile(r'[|;,"*`\s]+')  # of Markdown and of spreadsheets
HEADING = re.compile(r"linkbench: all-reduce of (\d{1,6}) ranks? on (cuda|cpu)")
ROW = re.compile(r"(?<![\d.])([1-9]\d{0,11}) B (\d{1,8}(?:\.\d+)?) us\b")
JSON_KEY = '"latency_us"'
MOST_JSON_STARTS = 200


def read_link(path: Path) -> LinkTable:
    """The last all-reduce table of the file. It holds the others as `earlier`."""
    raw_lines = click.unstyle(_read_text(path)).splitlines()
    lines = [TABLE_DECORATION.sub(" ", line[:LONGEST_LINE]) for line in raw_lines]
    found = [*nccl_tables(lines), *_text_tables(lines), *_json_tables(raw_lines)]
    tables = [table for table in found if isinstance(table, LinkTable)]
    if tables:
        return replace(tables[-1], earlier=tuple(tables[:-1]))
    if found:
        cause = f"its table cannot be used: {found[-1]}"
    elif any(JSON_KEY in line for line in raw_lines):
        cause = "its JSON is cut short or was changed"
    elif any("NCCL INFO" in line for line in lines):
        cause = "it has no complete row, and NCCL_DEBUG's output can split rows, so unset that"
    else:
        cause = "it has no complete row of linkbench or nccl-tests"
    raise SpecprofError(f"{path} gives no all-reduce latencies: {cause}. {HOW_TO_MAKE}")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if data.startswith(GZIP_MAGIC) and len(data) <= MOST_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SpecprofError(f"{path} is a damaged gzip file. Copy it again.") from None
    except OSError as error:
        raise SpecprofError(f"cannot read {path}: {error.strerror}. {HOW_TO_MAKE}") from None
    if len(data) > MOST_BYTES:
        raise SpecprofError(
            f"{path} holds over {MOST_BYTES // 2**20} MiB, which is too much for a table of "
            "latencies. Give --link a file with the table alone."
        )
    return data.decode(json.detect_encoding(data), errors="replace")


def _text_tables(lines: list[str]) -> list[LinkTable]:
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


def _json_tables(lines: list[str]) -> Iterator[LinkTable]:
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
