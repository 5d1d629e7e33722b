from __future__ import annotations

import json
from pathlib import Path

import click

from specprof.commands.options import FILE, Judge, open_recording, verdict_options


@click.command()
@click.argument("source", type=FILE)
@click.option("--json", "for_programs", is_flag=True, help="Print JSON.")
@verdict_options
def report(source: Path, for_programs: bool, judge: Judge) -> None:
    """Print the verdict, the step budget and the what-ifs of a recording."""
    from specprof.reports.json_report import as_json
    from specprof.reports.text import as_text

    result = judge(open_recording(source))
    click.echo(json.dumps(as_json(result), indent=2) if for_programs else as_text(result))
