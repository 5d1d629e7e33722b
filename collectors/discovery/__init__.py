"""Finding a server's processes from outside, by reading /proc alone.

Start at servers.py. grouping.py joins processes into one server, candidates.py is for where that
cannot be known for sure, and containers.py lists those of a container.
"""
