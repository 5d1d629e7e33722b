"""Making calls on a server's main thread by ptrace, and giving it back unchanged.

`pausing` stops the thread at a safe point, and `borrowing` makes the calls. `x86_64` and `aarch64`
know the registers and signal frames, and `tracee` the ptrace requests themselves.
"""
