"""The public sweeps, as the forecast takes them."""

import json
from dataclasses import dataclass

from specprof.analysis.predict.lengths.run import Run, Server
from tests.support.paths import SHARED

SWEEPS = SHARED / "data/gpu-runs/sweeps.json"


@dataclass(frozen=True, eq=False)
class Sweep:
    name: str
    source: str  # its author's repository, whose sweeps share a machine and a method
    server: Server
    plain: Run
    runs: list[Run]
    speedups: dict[int, float]  # by length, as the author's client measured them


def read_sweeps(path=SWEEPS):
    return [
        Sweep(
            each["name"],
            each["source"].partition("/tree/")[0],
            Server(batch=each["concurrency"]),
            Run(0, each["plain_step_ms"]),
            list(map(_run, each["runs"])),
            {run["k"]: run["speedup"] for run in each["runs"]},
        )
        for each in json.loads(path.read_text())
    ]


def _run(run):
    by_position = tuple(run["accepted_by_position"] or ())
    return Run(run["k"], run["step_ms"], run["tokens_per_step"], by_position=by_position)
