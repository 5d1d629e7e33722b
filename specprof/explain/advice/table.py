"""The advice table: by engine, then by cause and version. See docs/reference/engines.md."""

from __future__ import annotations

from specprof.explain.advice.general import GENERAL
from specprof.explain.advice.llamacpp import LLAMACPP
from specprof.explain.advice.sglang import SGLANG
from specprof.explain.advice.transformers import TRANSFORMERS
from specprof.explain.advice.vllm import VLLM

__all__ = ["CONFIRM", "GENERAL", "ROWS"]

# TensorRT-LLM publishes no source that a test could read, so it gets the general rows alone.
ROWS = {"vllm": VLLM, "sglang": SGLANG, "llamacpp": LLAMACPP, "transformers": TRANSFORMERS}

SHOULD_MOVE = {
    "proposer": "tokens per step should rise by a larger share than the step time",
    "interconnect": "transfer time should fall",
    "rank-skew": "rank wait should fall",
    "draft-cost": "draft time should fall, and tok/s should rise",
    "verify-cost": "verify time should fall, and tok/s should rise",
    "host": "host and sample time should fall",
    "launch-bound": "draft or verify time should fall while tokens per step stay the same",
    "draft-length": "the step time should fall by a larger share than tokens per step",
    "not-speculating": "tokens per step should rise above 1",
    "nothing-accepted": "tokens per step should rise above 1",
    "broken-pairing": "acceptance at the first position should rise from near zero",
    "cold-cache": "tokens per step should be higher just after a start",
    "cache-not-learning": "coverage and tokens per step should rise on long outputs",
    "low-coverage": "coverage and tokens per step should both rise",
    "context-decay": "tokens per step should rise on long requests",
    "lost-graphs": "the step time should fall while tokens per step stay the same",
    "drafter-collectives": "the draft phase and transfer time should both fall",
    "kv-pressure": "the batch and tok/s should both rise",
    "turn-it-off": "tok/s should rise",
}
CONFIRM = {
    cause: f"In `specprof compare BEFORE AFTER`, under the same load, {figure}."
    for cause, figure in SHOULD_MOVE.items()
} | {"too-little-data": "`specprof report` should then count more timed steps, and name a limit."}
