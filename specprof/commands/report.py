from __future__ import annotations

import json
import os
from pathlib import Path

import click

from specprof.commands.options import (
    json_option,
    model_option,
    run_option,
    source_arguments,
    time_range_options,
    verdict_options,
)
from specprof.errors import SpecprofError
from specprof.model.time_range import TimeRange
from specprof.session.analyser import Analyser
from specprof.session.console import progress
from specprof.session.sources import opened


@click.command()
@source_arguments
@click.option("--full", is_flag=True, help="Print every figure, finding and note.")
@json_option
@click.option("--markdown", is_flag=True, help="Print a short summary to paste into a bug report.")
@click.option("--html", is_flag=True, help="Print one web page with charts, to save as a file.")
@run_option
@time_range_options
@model_option
@verdict_options
def report(
    sources: tuple[Path, ...],
    full: bool,
    for_programs: bool,
    markdown: bool,
    html: bool,
    analyser: Analyser,
    run: int | None,
    time_range_s: TimeRange | None,
) -> None:
    """Say whether speculation helps, what limits tok/s, and what to do.

    SOURCE is a recording, an engine's log, a benchmark's result, saved /metrics text, torch
    profiler traces, or an SQLite export of Nsight Systems. It may be compressed, or a folder or
    an archive of them. `-` is standard input.
    """
    from specprof.reports.json_report import as_json
    from specprof.reports.report import as_markdown, as_text

    if for_programs + markdown + html > 1:
        raise SpecprofError("give only one of --json, --markdown and --html.")
    with opened(sources, run, time_range_s) as recording, progress("analysing"):
        result = analyser(recording)
    if for_programs:
        click.echo(json.dumps(as_json(result), indent=2))
    elif html:
        os.environ.pop("MPLBACKEND", None)  # matplotlib refuses a notebook's, if it is not here
        from specprof.reports.html import as_html

        click.echo(as_html(result).encode("utf-8", "replace"))
    else:
        click.echo(as_markdown(result) if markdown else as_text(result, full))
