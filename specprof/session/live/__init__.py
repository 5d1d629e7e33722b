"""A live run: one collector, the sinks that take its rows, and the thread between them.

Start at `run`, which sets them up and prints the report. `attach` and `targets` turn what the user
named into a collector, and `recorder` is the thread.
"""
