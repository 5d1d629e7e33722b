"""The causes that are planted in a two-rank transformers server, each with a baseline recording."""

from benchmarks.support.servers import steered_server
from specprof.analysis.predict.what_if import CAUSES
from tests.support import cli

PROMPTS, TOKENS = ("one", "two", "three", "four"), 64
VERIFY_MS, ALL_REDUCES = 60, 2  # far above the tiny model's own time, and gloo's
HEALTHY = {"drafter": "assistant", "k": 3, "hit_rate": 0.8}
PAIRS = [
    ("proposer", "interconnect"),
    ("rank-skew", "draft-cost"),
    ("interconnect", "rank-skew"),
    ("host", "proposer"),
]


def plant(cause, size):
    """Settings and delays. `size` is about the time lost, as a share of the healthy step."""
    lost_ms = size * VERIFY_MS
    return {
        "proposer": ({"hit_rate": 0.55 - 0.25 * size}, {}),
        "interconnect": ({}, {"link": lost_ms / ALL_REDUCES}),
        "rank-skew": ({}, {f"rank{int(size * 1000) % 2}": 2 * lost_ms}),
        "draft-cost": ({"hit_rate": 0.9}, {"position": lost_ms / 3}),
        "verify-cost": ({"hit_rate": 0.9}, {"token": lost_ms / 2}),
        "host": ({}, {"host": lost_ms}),
        "cpu-contention": ({"busy_loops": round(14 * size)}, {}),
        # Each position is as cheap as a good drafter's, but only the first three can land.
        "draft-length": ({"k": round(8 + 6 * size), "reach": 3}, {"position": 0.05 * VERIFY_MS}),
    }[cause]


def runs(folder, generator):
    """What was planted in each, and its report."""
    every = [*[(cause,) for cause in (*CAUSES, "cpu-contention")] * 2, *PAIRS, (), ()]
    generator.shuffle(every)
    with steered_server(PROMPTS, TOKENS) as record:
        for number, causes in enumerate(every):
            settings, delays_ms = dict(HEALTHY), {"verify": VERIFY_MS}
            for cause in causes:
                more_settings, more_delays_ms = plant(cause, generator.uniform(0.6, 1.4))
                settings, delays_ms = settings | more_settings, delays_ms | more_delays_ms
            loops = settings.get("busy_loops", 0)
            plain = record(folder / f"plain{number}", delays_ms=delays_ms, only=1, busy_loops=loops)
            run = record(folder / f"run{number}", delays_ms=delays_ms, **settings)
            yield causes, cli.report(run, "--baseline", plain)
