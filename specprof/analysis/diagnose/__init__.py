"""From figures to a verdict: whether speculation pays, and what limits tok/s. Start with `verdict`.

`faults` finds what is wrong on its face, `doubts` what too little data leaves open, and `limit`
chooses among the causes that have a price.
"""
