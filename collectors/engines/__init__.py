"""All that specprof knows of each engine but its advice, in one folder for each.

Start at engine.py, which lists the files that a folder can have, and then at any folder's
`__init__.py`, which is its registration. Other code reaches the engines only through registry.py.
"""
