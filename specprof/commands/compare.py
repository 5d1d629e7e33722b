from __future__ import annotations

import json
from pathlib import Path

import click

from specprof.commands.options import SOURCE, json_option
from specprof.errors import SpecprofError
from specprof.session.sources import STANDARD_INPUT, opened


@click.command()
@click.argument("a", type=SOURCE)
@click.argument("b", type=SOURCE)
@json_option
@click.option(
    "--runs",
    nargs=2,
    type=click.IntRange(1),
    metavar="M N",
    help="Which run of A and which of B, where a log holds several.",
)
def compare(a: Path, b: Path, for_programs: bool, runs: tuple[int, int] | None) -> None:
    """Split the change in tok/s from source A to B into acceptance and the parts of the step."""
    from specprof.analysis import comparison
    from specprof.reports.comparison import comparison_json, comparison_text

    if a == b == STANDARD_INPUT:
        raise SpecprofError("only one of A and B can be standard input. Name a file for the other.")
    run_of_a, run_of_b = runs or (None, None)
    with opened([a], run_of_a) as first, opened([b], run_of_b) as second:
        result = comparison.compare(first, second)
    click.echo(
        json.dumps(comparison_json(result), indent=2) if for_programs else comparison_text(result)
    )
