"""What a source saw, in one form for all sources. Start with `observations`.

`builders` has the only code of the analysis that knows one kind of source from another.
`timed` has the decode steps that times are worked out from, and `estimates` gives collectives to
those whose kernels were not traced.
"""
