"""The code that runs inside the server: standard library only, Python 3.10 to 3.14.

`bootstrap` loads the rest, and `lifetime` hooks the server and later restores it. An adapter says
where to hook in the words of `declare`, and `hooks` puts `wrappers` there. The `core` stamps each
step and sends it through the `ring`, and the `tracker` does what is rarer. On a GPU,
`device_timing` starts the core's events, and a `burst` or the `tap` traces kernels. A `trial`
changes the draft length.

These modules travel as source text and never enter the server's `sys.modules`, so they
import one another as `from specprof.x.y import name`, and they cannot use dataclasses.
"""
