"""`specprof linkbench`: all-reduce latency, measured by ranks of its own."""
