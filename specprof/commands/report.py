from __future__ import annotations

import json
from pathlib import Path

import click

from specprof.commands.options import Judge, verdict_options
from specprof.commands.sources import opened, source_arguments


@click.command()
@source_arguments
@click.option("--json", "for_programs", is_flag=True, help="Print JSON.")
@verdict_options
def report(sources: tuple[Path, ...], for_programs: bool, judge: Judge) -> None:
    """Print the verdict, the step budget and the what-ifs of a recording or of traces."""
    from specprof.reports.json_report import as_json
    from specprof.reports.text import as_text

    with opened(sources) as recording:
        result = judge(recording)
    click.echo(json.dumps(as_json(result), indent=2) if for_programs else as_text(result))
