"""Plain data that collectors produce and analysis reads, so that neither imports the other.

Start with `tables`, the rows of a recording, and `facts`, which is all else that it knows.
`collectives` matches a collective across ranks, which is specprof's central measurement.
`link`, `gpus` and `traffic` describe other inputs, and `doctor` that command's results. `figure` is
the type of a report's numbers, and `reasons` has the codes for why one is absent or estimated.

This file imports nothing: Ray's nodes use `gpus`, and have neither numpy nor msgspec.
"""
