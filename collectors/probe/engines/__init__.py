"""One adapter an engine: how to know its processes, where to hook it, how to read its counts."""

# Engines with process titles come first: their processes also map the others' libraries.
ENGINES = {
    "sglang": "SGLang",
    "vllm": "vLLM",
    "tensorrt_llm": "TensorRT-LLM",
    "transformers": "transformers",
}
