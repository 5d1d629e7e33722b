"""The result of a client that sent requests to a server, as it is printed and as it is saved.

vLLM's and SGLang's clients share most of it, and either may be aimed at any server. Each engine
adds what its own server tells its client about speculation.
"""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import QUOTED_TEXT, Line, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.windows import NS_PER_MS, PPM, Window

LOG = LogFormat(None, "a `Serving Benchmark Result`")
LOG.boundary(Line("Serving Benchmark Result"))
LOG.boundary(Line("Starting main benchmark run"))

RESULT = (
    key('"backend"', "Backend", value=r"[a-z][a-z-]{0,30}"),
    key('"model_id"', value=QUOTED_TEXT),
    key("max_concurrency", "Maximum request concurrency", "Max request concurrency"),
    key("request_rate", "Request rate configured (RPS)", "Traffic request rate"),
    key('"completed"', "Successful requests"),
    key('"duration"', "Benchmark duration (s)"),
    key("total_output_tokens", "Total generated tokens"),
    key("output_throughput", "Output token throughput (tok/s)"),
    key("mean_tpot_ms", "Mean TPOT (ms)"),
    key("mean_itl_ms", "Mean ITL (ms)"),
)
ARGUMENTS = Line(
    r"(?:Namespace|TrafficArgs)\(",
    r"(?P<is_client>num_prompts=)",
    r"\bmodel='(?P<model>[^'\n]{1,300})'",
    keywords=("num_prompts=",),
    longest=8000,
)
AGREE_WITHIN = 1.25  # the gap between two deliveries, and the time of a step's tokens
ASSUMED_STEPS = 1000  # a weight, where the result was trimmed of its totals
FROM_CLIENT = "the time between the tokens that the client received"
FROM_THROUGHPUT = "the client's throughput, over the speed of one request"
FROM_GAPS = "the client's inter-token latency over its time per token"
NO_TIMES = "the result has no `Mean TPOT`; give all of it, from a run that streams its replies"
NO_BATCH = "the result has neither its throughput nor its concurrency; give all of it"
NO_COUNTS = "the benchmark's result has no counts of drafts; use the server's log"


@LOG.setting(ARGUMENTS)
def _arguments(values: Values, notes: Notes) -> None:
    notes.facts.setdefault("model", values["model"])


@LOG.summary(*RESULT)
def without_counts(values: Values, notes: Notes) -> Window | None:
    """A server that speculates still shows it, by delivering several tokens at once."""
    token_ms, gap_ms = values["mean_tpot_ms"], values["mean_itl_ms"]
    if token_ms and gap_ms and gap_ms > AGREE_WITHIN * token_ms:
        notes.estimated |= dict.fromkeys(("tokens_per_step", "accept_length"), FROM_GAPS)
        return with_length(gap_ms / token_ms, values, notes)
    if not (token_ms or values["output_throughput"]):
        return None
    tokens = decoded_tokens(values)
    window = Window(request_steps=tokens, drafts=0, drafted=0, accepted=0, delivered=tokens)
    return timed(window, 1, gap_ms, values, notes)


def with_length(length: float, values: Values, notes: Notes) -> Window:
    """Of a result that gives the tokens a step, and no counts."""
    tokens = decoded_tokens(values)
    notes.absent |= dict.fromkeys(("counts", "coverage"), NO_COUNTS)
    window = Window(request_steps=tokens and tokens / length, accept_length_ppm=length * PPM)
    return timed(window, length, None, values, notes)


def decoded_tokens(values: Values) -> float | None:
    """Each request's first token comes from its prompt."""
    tokens = (values["total_output_tokens"] or 0) - (values["completed"] or 0)
    return tokens if tokens > 0 else None


def timed(
    window: Window, tokens_per_step: float, gap_ms: float | None, values: Values, notes: Notes
) -> Window:
    """`gap_ms` is between two deliveries. A busy server joins several steps' tokens in one."""
    _describe(values, notes)
    rate, concurrency = values["output_throughput"], values["max_concurrency"]
    if values["duration"] and (tokens := decoded_tokens(values)):
        rate = rate or tokens / values["duration"]
    step_ms = (values["mean_tpot_ms"] or 0) * tokens_per_step
    if gap_ms and step_ms / AGREE_WITHIN < gap_ms < step_ms * AGREE_WITHIN:
        step_ms = gap_ms
    # By Little's law. Requests that queue, or whose prompt is being read, are in no decode step.
    batch = rate * step_ms / tokens_per_step / 1000 if rate else concurrency
    if not (step_ms and batch):
        notes.absent["step_ms"] = NO_BATCH if step_ms else NO_TIMES
        notes.add_rate(rate)
        return window
    batch = max(min(batch, concurrency or batch, values["completed"] or batch), 1)
    window.running, window.step_ns, window.holds_prefill = batch, step_ms * NS_PER_MS, batch > 1
    if window.request_steps:
        window.steps = window.request_steps / batch
    else:
        window.assumed_request_steps = ASSUMED_STEPS * batch
    return window


def _describe(values: Values, notes: Notes) -> None:
    notes.facts["source"] = "benchmark"
    notes.estimated |= {"step_ms": FROM_CLIENT, "batch": FROM_THROUGHPUT}
    if values["model_id"]:
        notes.facts["model"] = values["model_id"]
    concurrency, rate = values["max_concurrency"], values["request_rate"]
    limits = (
        concurrency and f"concurrency {concurrency:g}",
        rate and f"{rate:g} requests a second",
    )
    notes.facts["label"] = ", ".join(filter(None, limits))
    notes.facts["asked_load"] = {
        "concurrency": round(concurrency) if concurrency else None,
        "requests_per_s": rate,
        "requests": round(values["completed"]) if values["completed"] else None,
    }
