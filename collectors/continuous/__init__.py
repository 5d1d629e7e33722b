"""Continuous kernels, outside the server: how much to trace, and what the traced steps say.

Start at `runner`, which carries out the command. `pacing` sets the share of steps to trace, from
what they are seen to cost, and `lasting_slowdown` stops a tracing that leaves the server slower.
`reading` turns the probes' sums into the rows that a burst gives.
"""
