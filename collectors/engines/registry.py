"""The engines that specprof knows, and the neutral `Traits` for their settings and methods.

No other code outside their folders imports an engine.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from specprof.collectors.engines.engine import Engine, Hint, NativeEngine, PythonEngine
from specprof.collectors.engines.llamacpp import LlamaCpp
from specprof.collectors.engines.lmstudio import LmStudio
from specprof.collectors.engines.ollama import Ollama
from specprof.collectors.engines.sglang import Sglang
from specprof.collectors.engines.tensorrt_llm import TensorRtLlm
from specprof.collectors.engines.transformers import Transformers
from specprof.collectors.engines.vllm import Vllm
from specprof.model.shape import dimension, dtype_bytes
from specprof.model.traits import Lookup, Parallelism, Traits

if TYPE_CHECKING:
    from specprof.model.facts import Facts

# A process belongs to the first engine that fits it. Those with process titles come before those
# known by their libraries, which the others' processes also map.
ATTACHABLE = (LlamaCpp(), Sglang(), Vllm(), TensorRtLlm(), Transformers())
ENGINES = {engine.name: engine for engine in (LmStudio(), Ollama(), *ATTACHABLE)}
PYTHON_ENGINES = {name: e for name, e in ENGINES.items() if isinstance(e, PythonEngine)}
NATIVE_ENGINES = {name: e for name, e in ENGINES.items() if isinstance(e, NativeEngine)}

# The words that all engines use, and so do users' adapters.
LOOKUP = re.compile("ngram|suffix|lookup")
TOKEN_BY_TOKEN = re.compile(r"(draft-)?(eagle3?|[\w-]*mtp)|draft")
OF_SPECULATION = re.compile("spec|draft|lookup|ngram|topk")
# Each engine's own words count for all: a user's adapter may have any name, and copy any engine's.
GPU_LOOKUPS = {method for e in ENGINES.values() for method in e.gpu_lookups}
ALSO_TOKEN_BY_TOKEN = {method for e in ENGINES.values() for method in e.token_by_token_methods}
DRAFT_MODELS = {"draft", *(method for e in ENGINES.values() for method in e.draft_model_methods)}


def title_of(name: str) -> str:
    """The name of a user's adapter stays as it is."""
    return ENGINES[name].title if name in ENGINES else name


def titles(engines: Iterable[Engine], conjunction: str = "or") -> str:
    """As in "A, B or C"."""
    *others, last = (engine.title for engine in engines)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def hint(place: Hint) -> str:
    return " or ".join(engine.hints[place] for engine in ENGINES.values() if place in engine.hints)


TAKES_TRACE_FOLDER = titles(engine for engine in ENGINES.values() if engine.takes_trace_folder)


def with_traits(facts: Facts) -> Facts:
    return replace(facts, traits=traits_of(facts), runs=list(map(with_traits, facts.runs)))


def traits_of(facts: Facts) -> Traits:
    engine = ENGINES.get(facts.engine or "") or Engine()
    methods = tuple(filter(None, (facts.method or "").lower().replace("_", "-").split(",")))
    lookups = [engine.lookup(m, facts) for m in methods if LOOKUP.search(m) or m in GPU_LOOKUPS]
    only_looks_up = bool(methods) and len(lookups) == len(methods)
    parallelisms = [each.parallelism(facts.settings) for each in ENGINES.values()]
    # A log may be of an engine that has no folder here. A user's adapter states its ranks.
    is_known = facts.engine in ENGINES or (facts.has_windows and facts.engine is not None)
    return Traits(
        release=engine.release(facts.version or ""),
        parallelism=Parallelism._make(map(max, zip(*parallelisms, strict=True))),
        is_one_process=is_known and not isinstance(engine, PythonEngine),
        activation_bytes=dimension(facts.settings.get("activation_bytes"))
        or dtype_bytes(facts.settings.get("dtype"))
        or engine.usual_activation_bytes,
        methods=methods,
        lookup=_of_chain(lookups) if lookups else None,
        only_looks_up=only_looks_up,
        has_draft_model=not DRAFT_MODELS.isdisjoint(methods),
        verified_tokens=engine.verified_tokens(facts),
        drafts_on_host=only_looks_up and GPU_LOOKUPS.isdisjoint(methods),
        drafts_token_by_token=len(methods) == 1
        and (methods[0] in ALSO_TOKEN_BY_TOKEN or bool(TOKEN_BY_TOKEN.fullmatch(methods[0]))),
        catch_up_graphs=engine.catch_up_graphs,
        counts_by_request=engine.counts_by_request,
        speculation_settings=frozenset(filter(OF_SPECULATION.search, facts.settings)),
        can_attach=engine in ATTACHABLE or facts.engine not in ENGINES,
        has_torch=not isinstance(engine, NativeEngine),
        can_burst_by_url=facts.has_windows and facts.engine in ENGINES and bool(engine.profiler()),
    )


def _of_chain(lookups: list[Lookup]) -> Lookup:
    """A chain has a trait if any of its lookups has it."""
    return Lookup._make(map(_any, zip(*lookups, strict=True)))


def _any(values: tuple[bool | None, ...]) -> bool | None:
    if True in values:
        return True
    return None if None in values else False
