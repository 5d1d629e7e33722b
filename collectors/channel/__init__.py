"""specprof's end of the memory that it shares with one probe.

`base` reads records and passes orders, and `local` does so for a process on this machine. The
records are decoded by `messages` and `kernel_inbox`, which trust nothing that a server wrote.
"""
