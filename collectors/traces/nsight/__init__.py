"""The SQLite export of Nsight Systems, as the same traces that torch's profiler gives.

Start at ranks.py. It takes one export's events from events.py, which asks database.py for columns.
"""
