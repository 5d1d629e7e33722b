"""LM Studio. Only the statistics in its replies are read."""

from specprof.collectors.engines.engine import Engine


class LmStudio(Engine):
    name, title = "lmstudio", "LM Studio"
