"""A live run: one collector, the sinks that take its rows, and the thread between them.

`run` sets them up and prints the report, and `recorder` is the thread. `targets` turns a pid, a
container or a command into a collector.
"""
