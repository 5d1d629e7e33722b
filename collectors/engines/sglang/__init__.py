"""SGLang."""

from specprof.collectors.engines.engine import PythonEngine


class Sglang(PythonEngine):
    name, title = "sglang", "SGLang"
