"""Naming the server's Python functions that take its host time, with py-spy.

Start at `extension`, which decides when to sample. `py_spy` runs that program, `timing` keeps the
stacks that fell in host time, and `naming` picks the few functions to show.
"""
