"""The requests that `specprof tune` sends to a server that it has started.

`readiness` tells when they can begin, `completions` sends and times them, and `warm_up` makes up
those that come before the user's own.
"""
