"""specprof's end of the memory that it shares with one probe.

`memory` puts the probe in and holds that memory. `base` has the Channel, which reads records and
passes orders; a `runner` carries out a command through channels. The records are decoded by
`messages` and `kernel_inbox`, which trust nothing that a server wrote.
"""
