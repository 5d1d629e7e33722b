"""Predicting a load at which only plain decoding ran, from the same server at another load."""

from itertools import permutations

from specprof.analysis.predict.lengths.forecast import forecast
from specprof.analysis.predict.lengths.other_loads import carried

# The only sweeps that share a GPU, a model and a drafter. Their prompts differ.
PAIRS = (
    ("qwen32b-draft1.7b-chat-c8", "qwen32b-draft1.7b-code-c64"),
    ("qwen32b-eagle3-chat-c1", "qwen32b-eagle3-code-c64"),
)


def other_load_errors(sweeps):
    """For each prediction: its error, and whether the range held."""
    by_name = {sweep.name: sweep for sweep in sweeps}
    for pair in PAIRS:
        for given, wanted in permutations(map(by_name.get, pair)):
            batches = given.server.batch, wanted.server.batch
            runs = carried([given.plain, *given.runs], batches[0], wanted.plain, batches[1])
            found = forecast(runs, wanted.server)
            for k, truth in wanted.speedups.items():
                speedup = found.gain(k, over=0)
                low, high = speedup.interval
                yield abs(speedup.value / truth - 1), low <= truth <= high
