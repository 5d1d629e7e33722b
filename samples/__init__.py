"""The server and the traffic of `specprof demo`, and an example of `--adapter`."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
