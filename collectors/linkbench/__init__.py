"""`specprof linkbench`: all-reduce latency, measured by ranks of its own.

`measurement` starts the ranks and averages their answers. `rank` is what each of them runs.
"""
