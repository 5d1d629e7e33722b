"""Ollama. Only its statistics are read. Where it runs llama-server, that prints its own lines."""

from specprof.collectors.engines.engine import Engine


class Ollama(Engine):
    name, title = "ollama", "Ollama"
