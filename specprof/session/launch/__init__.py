"""`specprof run`: starting the server, and seeing it out. Start at `supervisor`."""
