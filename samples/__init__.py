"""The server and the traffic of `specprof demo`."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
