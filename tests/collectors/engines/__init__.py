"""The registry, and each engine's probe against stand-ins, published source and real servers."""
