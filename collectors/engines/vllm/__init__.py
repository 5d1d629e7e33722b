"""vLLM."""

from specprof.collectors.engines.engine import PythonEngine


class Vllm(PythonEngine):
    name, title = "vllm", "vLLM"
