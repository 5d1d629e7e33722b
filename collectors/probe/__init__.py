"""The code that runs inside the server: standard library only, Python 3.10 to 3.14.

`bootstrap` loads the rest, and `lifetime` hooks the server and later restores it. An adapter says
where to hook in the words of `declare`, `hooks` puts `wrappers` there, and those report to the
`tracker`, which sends each step through the `ring`. On a GPU, the `device_clock` times the phases,
and a `burst` or the `tap` traces kernels. A `trial` changes the draft length.

These modules travel as source text and never enter the server's `sys.modules`, so they
import one another as `from specprof.x.y import name`, and they cannot use dataclasses.
"""
