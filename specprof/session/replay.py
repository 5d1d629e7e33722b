"""What `specprof replay` reads: the traffic, and the recording that prices its steps."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.collectors.traffic.reading import read_traffic
from specprof.collectors.traffic.tokenizer import load_tokenizer
from specprof.collectors.user_files import standard_input
from specprof.errors import SpecprofError
from specprof.model.traffic import Traffic
from specprof.session.inputs import STANDARD_INPUT
from specprof.session.sources import opened

if TYPE_CHECKING:
    from specprof.analysis.predict.lengths.lookup_cost import LookupCost
    from specprof.recording.reader import Recording


def read_step_cost(
    path: Path | None, baseline: Path | None, tps: float | None
) -> LookupCost | None:
    if path is None:
        if baseline is not None or tps is not None:
            raise SpecprofError(
                "a baseline only refines the step times of a recording. Add --recording FILE; "
                "it may be one with speculation off."
            )
        return None
    from specprof.analysis.predict.lengths.lookup_cost import lookup_cost  # it brings in pandas

    plain = tps if baseline is None else _with_steps(baseline, "--baseline")
    cost = lookup_cost(_with_steps(path, "--recording"), plain)
    if cost is None:
        raise SpecprofError(
            f"{path} has no timed decode steps with their counts. Record the server under load, "
            "or leave out --recording."
        )
    return cost


def _with_steps(path: Path, option: str) -> Recording:
    with opened([path]) as recording:
        if recording.facts.has_windows and recording.steps.empty:
            raise SpecprofError(
                f"{path} has only totals over many steps, like any log or `attach --url`, and "
                f"replay needs each step. Record with `attach --pid`, or leave out {option}."
            )
        return recording


def read_tokens(path: Path, tokenizer_name: str | None) -> tuple[Traffic, list[str]]:
    """The traffic, and notices about it."""
    is_piped = path == STANDARD_INPUT
    if not is_piped and path.is_dir():
        raise SpecprofError(f"{path} is a folder. Name one of its files, or pipe them all to `-`.")
    if not is_piped and not path.exists():
        raise SpecprofError(f"there is no file {path}. Give a file of JSON, or `-`.")
    with nullcontext(standard_input()) if is_piped else path.open("rb") as file:
        tokenizer = None if tokenizer_name is None else load_tokenizer(tokenizer_name)
        return read_traffic(file, "standard input" if is_piped else str(path), tokenizer)
