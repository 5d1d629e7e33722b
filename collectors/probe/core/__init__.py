"""What runs in every step: it reads the clock, copies numbers, and writes them to the ring.

A `bracket` goes around one of the server's calls. The `stamper` keeps each thread's open step in a
`lane`, and sends records through the `outbox`. `copies` takes an engine's numbers in bulk.
On a GPU, `events` times the phases.

Each is here twice, in C and in Python, and tests hold the two to the same records. `loading` falls
back on the Python only where the C cannot be had. Whatever is rare stays outside, in Python alone.
"""
