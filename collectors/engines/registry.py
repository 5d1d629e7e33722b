"""The engines that specprof knows. No other code outside their folders imports them."""

from __future__ import annotations

from collections.abc import Iterable

from specprof.collectors.engines.engine import Engine, Hint, NativeEngine, PythonEngine
from specprof.collectors.engines.llamacpp import LlamaCpp
from specprof.collectors.engines.sglang import Sglang
from specprof.collectors.engines.tensorrt_llm import TensorRtLlm
from specprof.collectors.engines.transformers import Transformers
from specprof.collectors.engines.vllm import Vllm

# A process belongs to the first engine that fits it. Those with process titles come before those
# known by their libraries, which the others' processes also map.
ENGINES = {
    engine.name: engine for engine in (LlamaCpp(), Sglang(), Vllm(), TensorRtLlm(), Transformers())
}
PYTHON_ENGINES = {name: e for name, e in ENGINES.items() if isinstance(e, PythonEngine)}
NATIVE_ENGINES = {name: e for name, e in ENGINES.items() if isinstance(e, NativeEngine)}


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
