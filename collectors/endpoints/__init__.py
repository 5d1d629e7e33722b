"""The parts for reading a server's HTTP endpoints. None of them knows an engine.

client.py makes the requests, and replies.py and series.py take values out of the answers. An
engine's endpoints.py builds on counters.py, poller.py and profiler.py, and `polling` runs it.
"""
