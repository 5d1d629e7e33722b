"""What vLLM says as it starts."""

from __future__ import annotations

from specprof.collectors.engines.vllm.probe import SETTINGS
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.startup import PrintedSettings

LOG = LogFormat("vllm")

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
# The API server's own line, which is there even if the engine's lines went elsewhere.
ARGUMENTS = Line(
    r"non- default args : \{",
    r"'speculative_config' : \{(?P<drafter>[^{}]{1,2000})",
    keywords=("non-default args",),
    longest=10_000,
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    settings = PrintedSettings(values["settings"])
    settings["max_model_len"] = settings.get("max_seq_len")
    settings["num_speculative_tokens"] = settings.get("num_spec_tokens")
    settings["dtype"] = str(settings.get("dtype") or "").removeprefix("torch.") or None
    has_drafter = settings.get("speculative_config") is not None
    stages = settings.count("pipeline_parallel_size") or 1
    notes.facts |= {
        "version": values["version"],
        "model": settings.get("model"),
        "method": settings.get("method") if has_drafter else None,
        "draft_depth": settings.get("num_spec_tokens"),
        "device": settings.get("device_config"),
        "ranks": settings.count("tensor_parallel_size") * stages or None,
        "settings": settings.only(["dtype", *(n for names in SETTINGS.values() for n in names)]),
    }


@LOG.setting(ARGUMENTS)
def _arguments(values: Values, notes: Notes) -> None:
    drafter = PrintedSettings(values["drafter"])
    notes.facts["method"] = drafter.get("method") or "unnamed drafter"
    notes.facts["draft_depth"] = drafter.count("num_speculative_tokens") or None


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
