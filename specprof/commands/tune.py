from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from specprof.commands.options import FILE, POSITIVE, SOURCE, Number, json_option, require_linux
from specprof.errors import SpecprofError
from specprof.session.console import progress, say

MOST_CONCURRENCY, LONGEST_DRAFT = 1000, 256
CONCURRENCIES = (1, 8)
START_TIMEOUT_S = 3600
OF_TRAFFIC = ("requests", "max_tokens", "temperature", "chat")
USAGE = "specprof tune --url URL --with 'FLAGS {k}' --traffic FILE -- SERVER..."


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Such as 1,4,8 or 1-4. They come out in rising order."""

    name = "N,..."

    def __init__(self, most: int) -> None:
        self._most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        numbers: set[int] = set()
        for part in re.split(r"[,\s]+", str(value).strip(", ")):
            found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
            least, most = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
            if not 1 <= least <= most <= self._most:
                self.fail(f"give numbers from 1 to {self._most}, such as 1,4,8.", param, ctx)
            numbers.update(range(least, most + 1))
        return tuple(sorted(numbers))


@click.command()
@click.argument("words", metavar="SOURCE... | -- SERVER...", nargs=-1, type=click.UNPROCESSED)
@json_option
@click.option("--html", is_flag=True, help="Print one web page, to save as a file.")
@click.option(
    "--url",
    metavar="URL",
    help="Where SERVER will answer. An API key is taken from SPECPROF_API_KEY.",
)
@click.option(
    "--with",
    "flags",
    metavar="'FLAGS {k}'",
    help="The flags that turn speculation on, with {k} or {k+1} for the draft length.",
)
@click.option("--traffic", type=FILE, metavar="FILE", help="The prompts or chat messages to send.")
@click.option(
    "--load",
    metavar="'CMD {concurrency}'",
    help="In place of --traffic: your own command, which sends requests and then exits.",
)
@click.option(
    "--concurrency",
    type=Numbers(MOST_CONCURRENCY),
    help=f"The numbers of requests at once. Default: {','.join(map(str, CONCURRENCIES))}.",
)
@click.option(
    "--lengths",
    type=Numbers(LONGEST_DRAFT),
    help="The draft lengths to start. Default: those that the forecast finds worth it.",
)
@click.option(
    "-o",
    "--output",
    "folder",
    type=FILE,
    metavar="FOLDER",
    help="Where the runs are kept. Default: a name that follows from the command.",
)
@click.option(
    "--requests",
    type=click.IntRange(1),
    metavar="N",
    help="Requests in each run. Default: 8 times the concurrency, and at least 16.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(2),
    metavar="N",
    help="The longest answer. Default: as each line of the traffic says, or else 256.",
)
@click.option(
    "--temperature",
    type=Number(min=0),
    metavar="T",
    help="Default: as each line of the traffic says, or else the server's own.",
)
@click.option("--chat", is_flag=True, help="Send each plain prompt as a user's message.")
@click.option(
    "--start-timeout",
    type=POSITIVE,
    metavar="SECONDS",
    help=f"How long a server may take to start. Default: {START_TIMEOUT_S}.",
)
def tune(words: tuple[str, ...], for_programs: bool, html: bool, **run_options: Any) -> None:
    """Find the best draft length for each load.

    With SOURCE..., it uses runs that you have: recordings, logs, benchmark results or folders.

    With SERVER, it makes the runs. It starts that plain server, and then the same with the flags of
    --with for several draft lengths, and records each under load. After Ctrl-C, the same command
    goes on where it stopped.

    \b
      specprof tune plain.log k2.log k4.log
      specprof tune --url URL --with 'FLAGS {k}' --traffic FILE -- SERVER...
    """
    if for_programs and html:
        raise SpecprofError("give only one of --json and --html.")
    given = {
        name for name, value in run_options.items() if value is not None and value is not False
    }
    if given:
        _check_complete(words, given)
        sources = _make_runs(words, **run_options)
    elif words:
        sources = [SOURCE.convert(word, None, None) for word in words]
    else:
        raise SpecprofError(f"name the runs to tune from, or have them made: {USAGE}")
    _print_tuning(sources, for_programs, html)


def _check_complete(server: Sequence[str], given: set[str]) -> None:
    needs = {
        "--url": "url" in given,
        "--with": "flags" in given,
        "--traffic or --load": given & {"traffic", "load"},
        "the server's command after --": server,
    }
    if lacking := [name for name, is_given in needs.items() if not is_given]:
        raise SpecprofError(
            f"to make runs, `tune` also needs {', and '.join(lacking)}: {USAGE}",
            "With SOURCE..., it takes only --json or --html.",
        )
    for name in ("traffic", *OF_TRAFFIC):
        if {"load", name} <= given:
            raise SpecprofError(
                f"give --load or --{name.replace('_', '-')}, not both. With --load, your command "
                "decides what is sent."
            )


def _make_runs(
    server: Sequence[str],
    url: str,
    flags: str,
    traffic: Path,
    load: str | None,
    concurrency: tuple[int, ...] | None,
    lengths: tuple[int, ...] | None,
    folder: Path | None,
    requests: int | None,
    max_tokens: int | None,
    temperature: float | None,
    chat: bool,
    start_timeout: float | None,
) -> list[Path]:
    """Returns the recordings."""
    require_linux()
    from specprof.collectors.endpoints.client import parse_address
    from specprof.collectors.jobs.job import Stopped
    from specprof.collectors.traffic.prompts import Sending
    from specprof.session.signals import stop_signals
    from specprof.session.sweep.plan import Plan, read_bodies
    from specprof.session.sweep.runner import Sweep
    from specprof.session.sweep.templates import Template

    sending = Sending(max_tokens, temperature, chat)
    plan = Plan(
        server,
        Template("--with", flags, "k"),
        parse_address(url),
        read_bodies(traffic, sending) if load is None else Template("--load", load, "concurrency"),
        concurrency or CONCURRENCIES,
        lengths or (),
        requests,
        start_timeout or START_TIMEOUT_S,
    )
    with ExitStack() as stack:
        sweep = Sweep(plan, folder, stack)
        stop = stack.enter_context(stop_signals())
        try:
            sweep.run(stop)
        except Stopped:
            say(
                f"stopped, and so has the server. The finished runs are in {sweep.folder.path}, "
                "and the same command goes on from there."
            )
            sys.exit(128 + stop.signals[0])
    say(f"`specprof tune {sweep.folder.path}` prints this result again.")
    return sweep.folder.recordings()


def _print_tuning(sources: Sequence[Path], for_programs: bool, html: bool) -> None:
    os.environ.pop("MPLBACKEND", None)  # matplotlib refuses a notebook's, if it is not here
    from specprof.analysis import tuning as analysis
    from specprof.reports.tuning import tuning_html, tuning_json, tuning_text
    from specprof.session.sources import open_each_source

    with ExitStack() as stack:
        recordings = open_each_source(sources, stack)
        with progress("analysing"):
            tuning = analysis.tune(recordings)
    if for_programs:
        click.echo(json.dumps(tuning_json(tuning), indent=2))
    elif html:
        click.echo(tuning_html(tuning).encode("utf-8", "replace"))
    else:
        click.echo(tuning_text(tuning))
