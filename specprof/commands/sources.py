"""SOURCE on the command line: a path, `-`, or `sample:NAME` for a recording that comes with us."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from specprof.samples import sample_path

SAMPLE_PREFIX = "sample:"


class SourcePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).startswith(SAMPLE_PREFIX) and not os.path.lexists(value):
            value = sample_path(str(value).removeprefix(SAMPLE_PREFIX))
        return super().convert(value, param, ctx)


SOURCE = SourcePath(path_type=Path, readable=False, allow_dash=True)
source_arguments = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=SOURCE
)
run_option = click.option(
    "--run",
    type=click.IntRange(1),
    metavar="N",
    help="Which run of a log that holds several. Default: the last with speculation.",
)
