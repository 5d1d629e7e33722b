"""`attach --url`: recording a server through its own endpoints, which needs no privileges.

Start at collector.py. server.py finds the engine's poller and turns its polls into windows, and
burst.py runs the engine's profiler. scrape.py reads one saved /metrics.
"""
