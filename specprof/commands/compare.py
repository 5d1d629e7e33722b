from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from specprof.commands.options import SOURCE, Number, json_option
from specprof.errors import SpecprofError
from specprof.session.console import say
from specprof.session.inputs import STANDARD_INPUT
from specprof.session.sources import opened

GATE_FAILED = 1


@click.command()
@click.argument("a", type=SOURCE)
@click.argument("b", type=SOURCE)
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown, to paste into a pull request.")
@click.option(
    "--fail-below",
    type=Number(min=0, min_open=True),
    metavar="RATIO",
    help="Exit with 1 if, at like load, B's tok/s is surely under RATIO times A's.",
)
@click.option(
    "--runs",
    nargs=2,
    type=click.IntRange(1),
    metavar="M N",
    help="Which run of A and which of B, where a log holds several.",
)
def compare(
    a: Path,
    b: Path,
    for_programs: bool,
    markdown: bool,
    fail_below: float | None,
    runs: tuple[int, int] | None,
) -> None:
    """Compare the tok/s of source B with that of A at like load, and say what changed it."""
    from specprof.analysis import comparison
    from specprof.analysis.comparison.gate import Gate, decide_gate
    from specprof.explain.comparison import gate_line
    from specprof.explain.reasons import explained
    from specprof.reports.comparison import comparison_json, comparison_markdown, comparison_text

    if for_programs and markdown:
        raise SpecprofError("give --json or --markdown, not both.")
    if a == b == STANDARD_INPUT:
        raise SpecprofError("only one of A and B can be standard input. Name a file for the other.")
    run_of_a, run_of_b = runs or (None, None)
    with opened([a], run_of_a) as first, opened([b], run_of_b) as second:
        result = comparison.compare(first, second)
    if for_programs:
        click.echo(json.dumps(comparison_json(result), indent=2))
    else:
        click.echo(comparison_markdown(result) if markdown else comparison_text(result))
    if fail_below is None:
        return
    gate = decide_gate(result.like_load, fail_below)
    if not isinstance(gate, Gate):
        raise SpecprofError(f"--fail-below cannot tell: {explained(gate.reason)}.")
    say(f"--fail-below {gate_line(gate)}")
    if gate.fails:
        sys.exit(GATE_FAILED)
