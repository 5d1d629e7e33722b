"""Benchmarks' results that someone put in a table, with a row for each figure."""

from __future__ import annotations

import re

from specprof.errors import SpecprofError

SIGN = "Mean TPOT (ms)"
TITLE = "Serving Benchmark Result"
TABLE = re.compile(r"(?m)(?:^(?=.{0,400}$)(?:---|===|[^|\t\n]*[|\t]).*\n)+")  # with its rules
BORDER = re.compile(r"[|\t]")
FIGURE = re.compile(r"\d+(?:\.\d+)?")
COMPARISON = re.compile(  # whole words, since `Configuration` has `ratio` in it
    r"(?i)(?<![a-z])(?:diff(?:erence)?|delta|changed?|gain|improve(?:d|ment)?|speed.?up|ratio)s?"
    r"(?![a-z])|\bvs\b|(?<!\d)%|\u0394"
)
WITHOUT_BORDERS = re.compile(
    rf"(?m)^(?=.{{0,400}}$).*{re.escape(SIGN)}:? +\d+\.\d+"
    rf"(?: +\d+\.\d\d(?![.\d])|.*{re.escape(SIGN)})"
)


def one_below_another(text: str) -> str:
    """With each column of such a table as the result that it was copied from."""
    if SIGN not in text:
        return text
    if WITHOUT_BORDERS.search(text):
        raise SpecprofError(
            f"the line of `{SIGN}` has several benchmarks' results side by side. Put one below "
            "the other, or part the columns with `|`."
        )
    return TABLE.sub(lambda table: _as_results(table[0]), text)


def places_of_tables(text: str) -> list[range]:
    tables = TABLE.finditer(text) if SIGN in text else ()
    return [range(*table.span()) for table in tables if SIGN in table[0]]


def _as_results(table: str) -> str:
    lines = (line.strip(" ").removeprefix("|") for line in table.splitlines())
    rows = [[cell.strip() for cell in BORDER.split(line)] for line in lines]
    times = next((row for row in rows if row[0].rstrip(":") == SIGN), None)
    if times is None:
        return table
    headings = next((row for row in rows if len(row) > 1), [])
    comparisons = {at for at, heading in enumerate(headings) if COMPARISON.search(heading)}
    columns = [at for at, ms in enumerate(times) if FIGURE.fullmatch(ms) and at not in comparisons]
    return f"{TITLE}\n".join(_column(rows, at) for at in columns) or table


def _column(rows: list[list[str]], at: int) -> str:
    return "".join(f"{row[0].rstrip(':')}: {row[at]}\n" for row in rows if row[at:] and row[at])
