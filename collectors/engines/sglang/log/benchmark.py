"""What `sglang.bench_serving` adds to its result: the accept length, and the server's arguments."""

from __future__ import annotations

from collections.abc import Iterable

from specprof.collectors.engines.sglang.arguments import describe
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import QUOTED_TEXT, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.serving_benchmark import RESULT, with_length, without_counts
from specprof.collectors.windows import Window

LOG = LogFormat("sglang")

NAMES = ("model_path", "speculative_algorithm", "device", "dtype")
COUNTS = (
    *("speculative_num_draft_tokens", "speculative_num_steps", "speculative_eagle_topk"),
    *("tp_size", "pp_size", "dp_size", "attn_dp_size"),
)
ARGUMENTS = (
    *(key(f'"{name}"', value=QUOTED_TEXT) for name in NAMES),
    *(key(f'"{name}"', value="INT") for name in COUNTS),
    key('"enable_dp_attention"', value="true"),
)
SINCE_START = "the server's mean since it started, which may hold other traffic"
FROM_LENGTH = "the client's time per token, times an accept length that may hold other traffic"


@LOG.summary(*RESULT, key("accept_length", "Accept length"), *ARGUMENTS)
def _result(values: Values, notes: Notes) -> Window | None:
    length, is_own = values["accept_length"], (values["backend"] or "").startswith("sglang")
    if not (values["mean_tpot_ms"] or values["output_throughput"]) or not (length or is_own):
        return None
    if values["model_path"]:
        notes.facts |= describe(values, lambda names: _known(values, names))
    if not length:
        return without_counts(values, notes)
    notes.estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), SINCE_START)
    # Its inter-token latency is shared out among a step's tokens, so it is no step time.
    window = with_length(length, values, notes)
    notes.estimated["step_ms"] = FROM_LENGTH
    return window


def _known(values: Values, names: Iterable[str]) -> Values:
    return {name: values[name] for name in sorted(names) if values.get(name) is not None}
