"""TensorRT-LLM."""

from specprof.collectors.engines.engine import PythonEngine


class TensorRtLlm(PythonEngine):
    name, title = "tensorrt_llm", "TensorRT-LLM"
