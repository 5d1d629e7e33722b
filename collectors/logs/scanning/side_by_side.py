"""Benchmarks' results that someone put in a table, with a row for each figure."""

from __future__ import annotations

import re
from itertools import combinations

from specprof.collectors.logs.patterns import CUT
from specprof.errors import SpecprofError

SIGN = "Mean TPOT (ms)"
TITLE = "Serving Benchmark Result"
TABLE = re.compile(r"(?m)(?:^(?=.{0,400}$)(?:---|===|[^|\t\n]*[|\t]).*\n)+")  # with its rules
LABEL = re.compile(r"[^()]*\([^()]*\)|.*\w|")  # up to its unit, without an arrow or a remark
FIGURE = re.compile(r"\d+(?:\.\d+)?")
COMPARISON = re.compile(  # whole words, since `Configuration` has `ratio` in it
    r"(?i)(?<![a-z])(?:diff(?:erence)?|delta|changed?|gain|improve(?:d|ment)?|speed.?up|ratio)s?"
    r"(?![a-z])|\bvs\b|(?<!\d)%|\u0394"
)
MOST_COLUMNS = 24
ROUNDING = 0.01  # people work a ratio out from figures with more digits than they show
WITHOUT_BORDERS = re.compile(
    rf"(?m)^(?=.{{0,400}}$).*{re.escape(SIGN)}:? +\d+\.\d+"
    rf"(?: +\d+\.\d\d(?![.\d])|.*{re.escape(SIGN)})"
)

Row = list[str]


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
    rows = _rows(table)
    times = next((row for row in rows if row[0] == SIGN), None)
    if times is None:
        return table
    if any(_is_shifted(row, times) for row in rows):
        raise SpecprofError(
            "the columns of the table of benchmarks' results do not line up. Put one `|` or one "
            "tab between two cells."
        )
    headings = next((row for row in rows if len(row) > 1), [])
    columns = [at for at, ms in enumerate(times) if FIGURE.fullmatch(ms)]
    if len(columns) > MOST_COLUMNS:
        raise SpecprofError(
            f"a table has over {MOST_COLUMNS} columns of benchmarks' results. Split it up."
        )
    results: list[int] = []
    for at in columns:
        heading = headings[at] if headings[at:] else ""
        if not _is_comparison(heading, at, results, rows, times):
            results.append(at)
    return f"{TITLE}\n".join(_column(rows, at) for at in results) or table


def _rows(table: str) -> list[Row]:
    lines = table.splitlines()
    border = "|" if any(SIGN in line and "|" in line for line in lines) else "\t"
    # Where `|` parts the columns, a tab only pads a cell.
    lines = [line.strip().removeprefix("|") if border == "|" else line for line in lines]
    rows = [[cell.strip() for cell in line.split(border)] for line in lines]
    if not any(row[0] for row in rows if len(row) > 1):  # a sheet's empty first column
        rows = [row[1:] or row for row in rows]
    return [[LABEL.findall(label)[0], *cells] for label, *cells in rows]


def _is_shifted(row: Row, times: Row) -> bool:
    """It has a figure for each of the times, but in other columns."""
    own, of_times = (
        [at for at, cell in enumerate(each) if cell.strip(CUT)] for each in (row, times)
    )
    return len(own) == len(of_times) and own != of_times and any(map(FIGURE.fullmatch, row))


def _is_comparison(heading: str, at: int, results: list[int], rows: list[Row], times: Row) -> bool:
    """By its figures, if they follow from two of the `results` on its left, or by its heading."""
    is_named_so = bool(COMPARISON.search(heading))
    for pair in combinations(results, 2):
        if (is_named_so and _follows(times, pair, at, ROUNDING)) or _all_follow(rows, pair, at):
            return True
    if is_named_so and re.search("[a-zA-Z]{2}", COMPARISON.sub("", heading)):
        raise SpecprofError(
            f"column {at + 1} of the table of benchmarks' results is headed like a comparison, but "
            "its figures do not follow from the columns on its left. If it is a result, head it "
            "with a plain name. Otherwise delete it."
        )
    return is_named_so


def _all_follow(rows: list[Row], pair: tuple[int, int], at: int) -> bool:
    fitting = 0
    for row in rows:
        if (fits := _follows(row, pair, at, slack=0)) is False:
            return False
        fitting += fits is True
    return fitting > 1  # one row can fit by chance


def _follows(row: Row, pair: tuple[int, int], at: int, slack: float) -> bool | None:
    """As a difference, a ratio or a percentage. None if the row shows nothing either way."""
    cells = [row[place] for place in (*pair, at) if row[place:] and FIGURE.fullmatch(row[place])]
    if len(cells) < 3:
        return None
    first, second, shown = map(float, cells)
    if first == second == shown:  # a setting of 1 or 100 is also its own ratio
        return None
    gap = abs(first - second)
    fractions = [(first, second), (second, first), (gap, first), (gap, second)]
    ratios = [part / whole for part, whole in fractions if whole]
    half_a_digit = 0.51 * 10.0 ** -len(cells[2].partition(".")[2])
    return any(
        abs(figure - shown) <= max(half_a_digit, figure * slack)
        for figure in (gap, *ratios, *(100 * ratio for ratio in ratios))
    )


def _column(rows: list[Row], at: int) -> str:
    return "".join(f"{row[0]}: {row[at]}\n" for row in rows if row[at:] and row[at])
