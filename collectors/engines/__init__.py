"""All that specprof knows of each engine but its advice, in one folder for each.

Start at engine.py, which says what an engine can provide, and then at any folder's `__init__.py`,
which says what that engine does provide. Other code reaches the engines only through registry.py.
The `probe` package in an engine's folder travels into the server.
"""
