"""A SOURCE on the command line: a path, or `sample:NAME` for a recording that comes with us."""

from __future__ import annotations

import os
from typing import Any

import click

from specprof.samples.recordings import sample_path

SAMPLE_PREFIX = "sample:"


class SourcePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).startswith(SAMPLE_PREFIX) and not os.path.lexists(value):
            value = sample_path(str(value).removeprefix(SAMPLE_PREFIX))
        return super().convert(value, param, ctx)
