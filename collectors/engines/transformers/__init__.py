"""Hugging Face's transformers, in any script that calls `generate`. Only the probe reads it."""

from typing import ClassVar

from specprof.collectors.engines.engine import OWN_TEXT, Hint, PythonEngine


class Transformers(PythonEngine):
    name, title = "transformers", "transformers"
    hints: ClassVar = {Hint.NEEDS_PID: "transformers"}

    lookups: ClassVar = {"prompt-lookup": OWN_TEXT}
    token_by_token_methods = ("assistant",)
