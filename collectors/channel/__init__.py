"""specprof's end of the memory that it shares with one probe.

`memory` puts the probe in and holds that memory. `base` has the Channel, which reads records and
passes orders, and the runner that carries out a command through channels. `messages` decodes the
records, and trusts nothing that a server wrote. Nor do `timings`, which `device_times` helps on a
GPU, and `copies`, for the results that an engine's own code counts.
"""
