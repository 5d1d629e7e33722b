"""Real engines on a CPU, one module an engine. docs/development.md says how to use them."""
