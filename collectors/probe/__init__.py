"""The code that runs inside the server: standard library only, Python 3.10 to 3.14.

These modules travel as source text and never enter the server's `sys.modules`, so they
import one another as `from specprof.x.y import name`, and they cannot use dataclasses.
"""
