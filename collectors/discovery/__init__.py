"""Finding a server's processes from outside, by reading /proc alone.

Start at servers.py. grouping.py joins processes into one server, containers.py lists those of a
container, and shown_command.py says how much of a command line may be printed.
"""
