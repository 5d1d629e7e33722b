"""What a source saw, in one form for all sources. Start with `observations`.

`builders` has the only code of the analysis that knows one kind of source from another.
`estimates` gives collectives to the steps whose kernels were not traced.
"""
