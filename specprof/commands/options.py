"""Options and arguments that several verbs share."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from specprof.analysis.references import References
from specprof.errors import SpecprofError
from specprof.model.commands import MOST_BURST_STEPS, Command, ContinuousKernels, KernelBurst
from specprof.session.analyser import Analyser
from specprof.session.console import has_terminal, say
from specprof.session.live.options import RecordOptions
from specprof.session.sources import opened, source_path

Verb = Callable[..., None]
FILE = click.Path(path_type=Path, readable=False)  # our own errors say more than click's
SMALLEST_CAP_BYTES = 1_000_000
DEFAULT_WINDOW_S = 60.0
CONTINUOUS = "continuous"


class Number(click.FloatRange):
    """click's ranges let NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class SourcePath(click.Path):
    """A path, `-`, or `sample:NAME` for a recording that comes with specprof."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(source_path(str(value)), param, ctx)


def size_in_bytes(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]*)?) *([kmgt])(i?)b?", text.lower())
    if found is None:
        raise click.BadParameter("give a number and a unit, such as 500MB or 2GiB.")
    unit_bytes = (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)
    size_bytes: int = round(float(found[1]) * unit_bytes)
    if size_bytes < SMALLEST_CAP_BYTES:
        raise click.BadParameter("give 1MB or more.")
    return size_bytes


def _kernel_command(text: str) -> Command:
    if text == CONTINUOUS:
        return ContinuousKernels()
    with suppress(ValueError):
        if 1 <= int(text) <= MOST_BURST_STEPS:
            return KernelBurst(int(text))
    raise click.BadParameter(f"give from 1 to {MOST_BURST_STEPS} steps, or {CONTINUOUS}.")


POSITIVE = Number(min=1e-6)
REFERENCE_NAMES = {each.name.replace("_", "-"): each.name for each in fields(References)}
SOURCE = SourcePath(path_type=Path, readable=False, allow_dash=True)
source_arguments = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=SOURCE
)
json_option = click.option("--json", "for_programs", is_flag=True, help="Print JSON.")
force_option = click.option("--force", is_flag=True, help="Overwrite the output file.")
model_option = click.option(  # it goes above `verdict_options`. `demo` has a --model of its own
    "--model",
    "served_model",
    metavar="NAME_OR_FOLDER",
    help="The served model's hub name, folder or config.json, for --link. Not needed if the "
    "source names a model that is on this machine.",
)
run_option = click.option(
    "--run",
    type=click.IntRange(1),
    metavar="N",
    help="Which run of a log that holds several. Default: the last with speculation.",
)


def time_range_options(verb: Verb) -> Verb:
    """Give the verb a `time_range_s`, which is None for the whole source."""
    seconds = Number(min=-1e9, max=1e9)

    @click.option(
        "--from",
        "from_s",
        type=seconds,
        metavar="SECONDS",
        help="Start this long after the first step. Negative: before the end.",
    )
    @click.option("--to", "to_s", type=seconds, metavar="SECONDS", help="End there, likewise.")
    @functools.wraps(verb)
    def with_time_range(from_s: float | None, to_s: float | None, **others: Any) -> None:
        verb(time_range_s=None if from_s is None and to_s is None else (from_s, to_s), **others)

    return with_time_range


def verdict_options(verb: Verb) -> Verb:
    """Give the verb an `analyser`."""

    @click.option(
        "--baseline", type=SOURCE, metavar="SOURCE", help="A recording or log with speculation off."
    )
    @click.option(
        "--baseline-tps",
        type=POSITIVE,
        metavar="N",
        help="tok/s with speculation off, over all requests, under the same load.",
    )
    @click.option(
        "--link",
        type=FILE,
        multiple=True,
        metavar="FILE",
        help="Output of linkbench or nccl-tests, to estimate all-reduce time without a burst, or "
        "of `nvidia-smi topo -m`. May be repeated.",
    )
    @click.option(
        "--good",
        multiple=True,
        metavar="NAME=VALUE",
        help=f"Change what the what-ifs assume: {', '.join(REFERENCE_NAMES)}.",
    )
    @functools.wraps(verb)
    def with_analyser(
        baseline: Path | None,
        baseline_tps: float | None,
        link: tuple[Path, ...],
        good: tuple[str, ...],
        served_model: str | None = None,
        **others: Any,
    ) -> None:
        check_one_baseline(baseline, baseline_tps)
        references = _references(good)
        table = shape = None
        if link:
            from specprof.collectors.link_tables.reading import read_link

            table = read_link(*link)
        if served_model is not None:
            from specprof.collectors.model_configs import read_shape

            shape = read_shape(served_model)
        with nullcontext(baseline_tps) if baseline is None else opened([baseline]) as plain:
            verb(analyser=Analyser(plain, references, table, shape), **others)

    return with_analyser


def check_one_baseline(baseline: Path | None, baseline_tps: float | None) -> None:
    if baseline is not None and baseline_tps is not None:
        raise SpecprofError("give --baseline or --baseline-tps, not both.")


def record_options(verb: Verb) -> Verb:
    """Give the verb its `options`."""

    @click.option("-o", "--output", type=FILE, metavar="FILE", help="Default: a timestamped name.")
    @click.option("--force", is_flag=True, help="Replace the output file, once there is a step.")
    @click.option("--duration", type=POSITIVE, metavar="SECONDS", help="Stop after this long.")
    @click.option("--headless", is_flag=True, help="No dashboard. The default without a terminal.")
    @click.option(
        "--kernels",
        type=_kernel_command,
        metavar=f"STEPS|{CONTINUOUS}",
        help="Time the all-reduces inside CUDA graphs: in one burst of this many steps, or in "
        "windows all through the recording. Either can stall, slow or, rarely, crash the server.",
    )
    @click.option(
        "--prometheus",
        metavar="[HOST:]PORT",
        help="Serve metrics at /metrics, on loopback unless HOST is given.",
    )
    @click.option(
        "--prometheus-window",
        type=Number(min=2, max=3600),
        metavar="SECONDS",
        help=f"How far back its gauges look. Default: {DEFAULT_WINDOW_S:.0f}.",
    )
    @click.option(
        "--max-size",
        type=size_in_bytes,
        metavar="SIZE",
        help="Keep the recording under this size, such as 500MB, by dropping its oldest steps.",
    )
    @click.option(
        "--no-recording", is_flag=True, help="Write no file. The latest steps are held in memory."
    )
    @functools.wraps(verb)
    def with_options(
        output: Path | None,
        force: bool,
        duration: float | None,
        headless: bool,
        kernels: Command | None,
        prometheus: str | None,
        prometheus_window: float | None,
        max_size: int | None,
        no_recording: bool,
        **others: Any,
    ) -> None:
        if no_recording and output is not None:
            raise SpecprofError("give -o or --no-recording, not both.")
        if prometheus is None and prometheus_window is not None:
            raise SpecprofError("--prometheus-window needs --prometheus [HOST:]PORT.")
        if kernels is not None:
            say(f"--kernels: {kernels.risks}")
        commands = () if kernels is None else (kernels,)
        headless = headless or not has_terminal()
        options = RecordOptions(
            output, force, duration, headless, commands, max_size, not no_recording
        )
        if prometheus is None:
            verb(options=options, **others)
            return
        from specprof.session.sinks.exporter import Exporter

        # It listens before the verb starts, so that a bad address costs the server nothing.
        exporter = Exporter(prometheus, prometheus_window or DEFAULT_WINDOW_S)
        with closing(exporter.server):
            reach = "" if exporter.server.is_loopback else ", to anyone who can reach it"
            say(f"serving metrics at {exporter.server.url}{reach}")
            if not no_recording and max_size is None and duration is None:
                say(
                    "the file grows without limit: for a long run, add --max-size or --no-recording"
                )
            verb(options=replace(options, exporter=exporter), **others)

    return with_options


def require_linux() -> None:
    if sys.platform != "linux":
        raise SpecprofError("recording needs Linux. Run specprof on the server's machine.")


def adapter_options(verb: Verb) -> Verb:
    """Give the verb `adapter` and `wake`."""
    with_wake = click.option(
        "--wake",
        is_flag=True,
        help="Get in even if the server's main thread never leaves its wait by itself.",
    )
    with_adapter = click.option(
        "--adapter", type=FILE, metavar="FILE", help="Where to hook any other Python server."
    )
    return with_adapter(with_wake(verb))


def _references(assignments: tuple[str, ...]) -> References:
    values = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if name not in REFERENCE_NAMES:
            raise SpecprofError(f"--good has no {name!r}. It takes {', '.join(REFERENCE_NAMES)}.")
        limit = 1 if name in ("acceptance", "host-share") else 1e9
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 < value < limit:
            raise SpecprofError(f"--good {name} takes a number above 0 and below {limit:,.0f}.")
        values[REFERENCE_NAMES[name]] = value
    return References(**values)
