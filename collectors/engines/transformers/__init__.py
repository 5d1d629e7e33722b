"""Hugging Face's transformers, in any script that calls `generate`."""

from specprof.collectors.engines.engine import PythonEngine


class Transformers(PythonEngine):
    name, title = "transformers", "transformers"
