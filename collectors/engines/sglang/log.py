"""The lines that SGLang prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

from specprof.collectors.engines.sglang import batch_lines
from specprof.collectors.engines.sglang.probe.adapter import SETTINGS, SPECULATION_SETTINGS
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.startup import PrintedSettings

LOG = EngineLog("sglang", "SGLang (`Decode batch`)")
LOG.bulk(batch_lines.FORMAT)

START = Line(
    r"server_args=(?:ServerArgs\(|\{)",
    r"(?s)(?<=[({])(?P<settings>.+)",
    needs="",
    keywords=("server_args=",),
    longest=60_000,
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    settings = PrintedSettings(values["settings"])
    method = str(settings.get("speculative_algorithm") or "").lower() or None
    kept, depth = settings.only((*SETTINGS, "decode_log_interval")), 0
    if method:
        settings["topk"] = settings.get("speculative_eagle_topk")
        kept |= settings.only(SPECULATION_SETTINGS)
        depth = settings.count("speculative_num_draft_tokens") - 1
        if method != "ngram" and settings.count("topk") > 1:  # a tree
            depth = settings.count("speculative_num_steps")
    replicas = settings.count("dp_size" if settings.get("enable_dp_attention") else "attn_dp_size")
    ranks = settings.count("tp_size") * (settings.count("pp_size") or 1) // (replicas or 1)
    notes.facts |= {
        "model": settings.get("model_path"),
        "method": "eagle" if method == "nextn" else method,
        "draft_depth": depth if depth > 0 else None,
        "device": settings.get("device"),
        "ranks": ranks or None,
        "settings": kept,
    }
