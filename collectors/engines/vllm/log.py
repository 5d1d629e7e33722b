"""The lines that vLLM prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

from specprof.collectors.engines.vllm import throughput_lines, v0_lines
from specprof.collectors.engines.vllm.probe.adapter import SETTINGS
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import Line, Values, key, numbers_in
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.startup import PrintedSettings
from specprof.collectors.logs.summaries import shares_from_histogram
from specprof.collectors.windows import Window

LOG = EngineLog("vllm", "vLLM (`Avg generation throughput`, `SpecDecoding metrics`)")
LOG.bulk(throughput_lines.FORMAT)
LOG.bulk(v0_lines.FORMAT)

START = Line(
    r"Initializing an? (?:V\d )?LLM engine \(v(?P<version>[\w.+-]{1,60})\) with config :",
    r"(?s)(?P<settings>model=.*)",
    needs="",
    keywords=("LLM engine",),
    longest=30_000,
)
LOWERED_GRAPHS = Line(
    r"CUDAGraphMode\.[A-Z_]{1,30} is not supported|Overriding cudagraph_mode"
    r"|Dynamic speculative decoding changes(?:[\s\S]{0,119}?Overriding cudagraph_mode)?",
    r"not supported (?P<why>with (?:spec- decode for attention backend )?\w{1,60}(?: backend)?)",
    r"(?P<is_dynamic>Dynamic speculative)",
    r"(?:setting cudagraph_mode =|cudagraph_mode(?: from)?(?: [A-Z_]{1,30})? to)"
    r" (?P<mode>PIECEWISE|NONE|FULL)",
    needs="mode",
    keywords=("CUDAGraphMode.", "Overriding", "Dynamic speculative"),
)
# A reply's metrics and the offline example's summary differ only in how they name the drafts.
TOTALS = (
    key("num_draft_tokens"),
    key("num_accepted_tokens"),
    key("num_accepted_draft_tokens"),
    key("num_spec_tokens"),
    key("total_num_output_tokens"),
    key("acceptance_histogram", r"\[[\d,\s]{1,2000}\]"),
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    settings = PrintedSettings(values["settings"])
    settings["max_model_len"] = settings.get("max_seq_len")
    settings["num_speculative_tokens"] = settings.get("num_spec_tokens")
    has_drafter = settings.get("speculative_config") is not None
    stages = settings.count("pipeline_parallel_size") or 1
    notes.facts |= {
        "version": values["version"],
        "model": settings.get("model"),
        "method": settings.get("method") if has_drafter else None,
        "draft_depth": settings.get("num_spec_tokens"),
        "device": settings.get("device_config"),
        "ranks": settings.count("tensor_parallel_size") * stages or None,
        "settings": settings.only(name for names in SETTINGS.values() for name in names),
    }


@LOG.warning(LOWERED_GRAPHS)
def _lowered_graphs(values: Values, notes: Notes) -> None:
    if (mode := values["mode"]) not in ("PIECEWISE", "NONE"):
        return
    warning = f"the server lowered its CUDA graph mode to {mode}"
    if values["is_dynamic"]:
        warning += ", for drafts of changing length"
    elif values["why"]:
        warning += f": full graphs are not supported {' '.join(values['why'].split())}"
    notes.warnings["lost-graphs"] = warning
    notes.settings["cudagraph_mode"] = mode


@LOG.summary(key("num_spec_steps"), *TOTALS, is_reply=True)
def _reply(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_spec_steps"], values, notes)


@LOG.summary(key("num_drafts"), *TOTALS)
def _offline_example(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_drafts"], values, notes)


def _totals(drafts: float | None, values: Values, notes: Notes) -> Window | None:
    accepted = values["num_accepted_tokens"]
    if accepted is None:
        accepted = values["num_accepted_draft_tokens"]
    if drafts is None or accepted is None:
        return None
    window = Window(drafts=drafts, drafted=values["num_draft_tokens"], accepted=accepted)
    window.by_position = shares_from_histogram(numbers_in(values["acceptance_histogram"] or ""))
    if (tokens := values["total_num_output_tokens"]) is not None:
        window.request_steps = max(tokens - accepted, drafts)
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        notes.estimated |= dict.fromkeys(keys, "the output tokens, first ones included")
    if values["num_spec_tokens"]:
        notes.facts["draft_depth"] = int(values["num_spec_tokens"])
    return window
