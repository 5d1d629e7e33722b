"""A profiler's traces, whether an engine wrote them or a burst did, as rows of a recording.

Start at reading.py for an engine's own traces, which ranks.py finds, at nsight/ for those of Nsight
Systems, and at burst.py for a burst's. One trace goes through stream.py (JSON), events.py
(numbers), outlining.py (steps and phases) and profile.py (sums by step). The ranks then meet in
matching.py, step_times.py and rows.py.
"""
