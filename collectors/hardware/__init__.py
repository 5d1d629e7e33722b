"""The server's GPUs, as NVML shows them: their links, clocks and topology.

`nvml` asks the driver, `sampler` is the thread that does so every second, and `extension` adds the
samples to a collector. `nodes` joins the GPUs of several machines into one recording.
"""
