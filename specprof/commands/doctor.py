from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from specprof.commands.options import FILE, POSITIVE, json_option, require_linux
from specprof.errors import SpecprofError
from specprof.session.signals import stop_signals

SELF_TEST_TIMEOUT_S = 285.0


@click.command()
@click.option("--pid", type=int, help="Also look at this server: any process of it.")
@json_option
@click.option("--self-test", is_flag=True, help="Check specprof against known truth on the GPUs.")
@click.option(
    "--only", multiple=True, metavar="PART", help="Self-test: this part. May be repeated."
)
@click.option(
    "--keep", type=FILE, metavar="FOLDER", help="Self-test: save its recordings and logs."
)
@click.option(
    "--timeout",
    type=POSITIVE,
    metavar="SECONDS",
    help=f"Self-test: for all its parts. Default: {SELF_TEST_TIMEOUT_S:.0f}.",
)
@click.option("--even-if-busy", is_flag=True, help="Self-test: use a server's GPUs, and slow it.")
def doctor(
    pid: int | None,
    for_programs: bool,
    self_test: bool,
    only: tuple[str, ...],
    keep: Path | None,
    timeout: float | None,
    even_if_busy: bool,
) -> None:
    """Say what can be measured here, and how to get the rest.

    It only reads: no server is entered, stopped or signalled. --self-test instead starts a server
    of its own on the visible GPUs, attaches to it, and exits with 1 if a check fails.
    """
    if not self_test and (only or keep or timeout or even_if_busy):
        raise SpecprofError("--only, --keep, --timeout and --even-if-busy are for --self-test.")
    if self_test and pid is not None:
        raise SpecprofError(
            "give --pid or --self-test, not both. The self-test has its own server."
        )
    if self_test or pid is not None:
        require_linux()
    if not self_test:
        from specprof.reports.doctor import as_json, as_text
        from specprof.session.doctor import examine

        sections = examine(pid)
        click.echo(json.dumps(as_json(sections), indent=2) if for_programs else as_text(sections))
        return
    from specprof.selftest.run import run_self_test

    timeout_s = timeout or SELF_TEST_TIMEOUT_S
    with stop_signals() as stop:
        passed = run_self_test(only, keep, timeout_s, even_if_busy, stop.is_requested, for_programs)
    if not passed:
        sys.exit(1)
