"""The process that enters a server by ptrace, so that a suspended specprof cannot hold it.

`client` starts it and asks, and `process` is its main program. `delivery` has the calls that it
makes in the server, at the addresses from `symbols`, and `starter` the code that those leave.
"""
