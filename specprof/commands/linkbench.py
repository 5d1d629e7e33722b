from __future__ import annotations

import json
from importlib.util import find_spec
from pathlib import Path

import click

from specprof import files
from specprof.commands.options import FILE, POSITIVE, SOURCE, force_option, json_option
from specprof.errors import SpecprofError
from specprof.session.sources import open_recording

MOST_RANKS = 16
COUNT = click.IntRange(1, 2**20)


@click.command()
@click.option(
    "--like", type=SOURCE, metavar="RECORDING", help="Take sizes, ranks and GPUs from it."
)
@click.option("--hidden-size", type=COUNT, metavar="N", help="The model's. Default: 4096.")
@click.option("--activation-bytes", type=click.IntRange(1, 8), metavar="N", help="Default: 2.")
@click.option("--batch", type=COUNT, metavar="N", help="Requests in a step. Default: 1.")
@click.option("--draft-length", type=COUNT, metavar="N", help="Tokens a request. Default: 3.")
@click.option(
    "--ranks",
    type=click.IntRange(1, MOST_RANKS),
    metavar="N",
    help="Default: every visible GPU, or 2 on the CPU.",
)
@click.option("--device", type=click.Choice(["cuda", "cpu"]), help="Default: cuda with two GPUs.")
@click.option("--even-if-busy", is_flag=True, help="Use GPUs that a server is using, and slow it.")
@click.option("--timeout", type=POSITIVE, default=180, metavar="SECONDS", help="Default: 180.")
@json_option
@click.option("-o", "--output", type=FILE, metavar="FILE", help="Also save it, for --link.")
@force_option
def linkbench(
    like: Path | None,
    ranks: int | None,
    device: str | None,
    even_if_busy: bool,
    timeout: float,
    for_programs: bool,
    output: Path | None,
    force: bool,
    **given: int | None,
) -> None:
    """Measure all-reduce latency by message size on this machine.

    It marks the sizes of a plain step and of a verify step, and any cliff between them.
    `specprof report --link` takes the output.
    """
    if not find_spec("torch"):
        raise SpecprofError(
            "linkbench needs torch. Run `pip install torch` in specprof's environment, or give "
            "--link the output of nccl-tests' all_reduce_perf instead."
        )
    from specprof.analysis.link.linkbench import LinkBench, sizes_to_measure, step_shape
    from specprof.reports.linkbench import as_json, as_text
    from specprof.session.console import say
    from specprof.session.linkbench import measure_link

    recording = None if like is None else open_recording(like)
    shape, recorded_gpus = step_shape(given, recording), []
    if recording is not None:
        facts, recorded_gpus = recording.facts, recording.facts.gpus
        ranks = ranks or _ranks_like(recording.path, facts.ranks)
        device = device or (facts.device and ("cpu" if facts.device == "cpu" else "cuda"))
    sizes = sizes_to_measure(shape)
    bench = LinkBench(
        measure_link(sizes, device, ranks, recorded_gpus, even_if_busy, timeout), shape
    )
    text = json.dumps(as_json(bench), indent=2) if for_programs else as_text(bench)
    say(text, to_stdout=True)
    if output is not None:
        with files.written(output, force) as file:
            file.write(f"{text}\n".encode())
        say(f"saved {output}. Give it to `specprof report RECORDING --link {output}`.")


def _ranks_like(path: Path, ranks: int | None) -> int | None:
    if ranks is not None and not 1 < ranks <= MOST_RANKS:
        raise SpecprofError(
            f"linkbench measures a link among 2 to {MOST_RANKS} ranks, and the server in {path} "
            f"has {ranks}. Add --ranks N."
        )
    return ranks
