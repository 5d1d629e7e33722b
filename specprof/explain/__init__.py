"""The one place where figures and reason codes become sentences. Start with `explanation.explain`.

`verdict`, `findings` and `notes` are what it says of a report, and `advice` has each engine's own
flags. `figures` prints a figure with its marks, and `reasons` has the sentence for each code.
`caveats` chooses the reasons that a reader needs, and `captions` go beside one table or drawing.
`names`, `sources` and `links` name things. The other modules speak for one command each.
"""
