from __future__ import annotations

import os
from contextlib import ExitStack, closing
from itertools import combinations
from pathlib import Path

import click

from specprof import files
from specprof.commands.options import FILE, SOURCE, force_option
from specprof.errors import SpecprofError


@click.command()
@click.argument("recordings", metavar="FILE...", nargs=-1, required=True, type=SOURCE)
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE", help="The merged one.")
@force_option
def merge(recordings: tuple[Path, ...], output: Path, force: bool) -> None:
    """Join the recordings that the nodes of one server made at the same time.

    Steps are matched by their content and order, so the nodes' clocks need not agree.
    """
    from specprof.collectors.merging.merge import merge_recordings
    from specprof.recording.snapshot import NotARecording
    from specprof.recording.stream import Stream
    from specprof.reports.sections.ranks import node_rows
    from specprof.session.console import progress

    _check_names(recordings)
    with ExitStack() as stack:
        streams = []
        for path in recordings:
            try:
                streams.append(stack.enter_context(closing(Stream(path))))
            except SpecprofError as error:
                if not (path.is_dir() or isinstance(error, NotARecording)):
                    raise
                raise SpecprofError(
                    f"{path} is not a specprof recording, and merge takes nothing else. "
                    "Unpack one that is compressed. "
                    "`specprof report` reads several logs or traces at once."
                ) from None
        with progress("merging") as advance:
            facts = merge_recordings(streams, output, force, advance)
    lines = [f"{name}: {text}" for name, text in node_rows(facts)]
    lines += [f"note: {notice}" for notice in facts.notices]
    click.echo("\n".join([*lines, f"saved {output}. Open it with `specprof report`."]), err=True)


def _check_names(recordings: tuple[Path, ...]) -> None:
    if len(recordings) < 2:
        raise SpecprofError("merge takes two recordings or more: one of each node.")
    for a, b in combinations(recordings[:100], 2):
        if os.path.exists(a) and files.identity(a) == files.identity(b):
            raise SpecprofError(f"{a} is named twice. Give one recording of each node.")
