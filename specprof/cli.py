"""The `specprof` command. The verbs import what they need late, to keep `--help` quick."""

from __future__ import annotations

import sys

import click

from specprof import standard_streams
from specprof.commands.attach import attach
from specprof.commands.compare import compare
from specprof.commands.demo import demo
from specprof.commands.doctor import doctor
from specprof.commands.export import export
from specprof.commands.linkbench import linkbench
from specprof.commands.merge import merge
from specprof.commands.output_guard import guarded
from specprof.commands.replay import replay
from specprof.commands.report import report
from specprof.commands.run import run
from specprof.commands.tune import tune
from specprof.commands.view import view
from specprof.errors import SpecprofError
from specprof.version import __version__

USER_ERROR = 2
VERBS = [attach, run, demo, report, view, export, compare, tune, merge, replay, linkbench, doctor]


@click.group(
    commands=[guarded(verb) for verb in VERBS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="specprof")
def verbs() -> None:
    """Show where each step of a speculative-decoding server goes, and what limits its tok/s."""


def main() -> None:
    standard_streams.make_safe()
    try:
        try:
            verbs(prog_name="specprof")
        except SystemExit:  # which is how click returns
            if problem := standard_streams.take_stdout_problem():
                raise SpecprofError(f"{problem}.") from None
            raise
    except (SpecprofError, OSError) as error:
        click.echo(f"specprof: {error}", err=True)
        sys.exit(USER_ERROR)
