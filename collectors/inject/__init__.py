"""Getting the probe into a running CPython. Start at `injector`.

There are two ways in. With ptrace, a short-lived `helper` process pauses the server's main thread
and has it make a few calls (`borrowed_thread`). The `door` needs no ptrace, but only a server that
`specprof run` started has one. Before either, `clearance` checks that no `seccomp` filter would
kill the server. Both hand over the `payload` in shared `memory`.
"""
