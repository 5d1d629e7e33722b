"""Logs, saved metrics and pasted replies, read as windows. The lines are the engines' own.

To add a line, read engine_log.py, which says what a line can mean, and edit that engine's log.py.

reading.py leads a text through the rest, a chunk at a time: prompts.py hides what is private,
repair.py undoes a paste's damage, and scan.py finds the known lines, with whose they are by
prefix.py. Then startup.py, bulk.py, summaries.py and saved_metrics.py each take their lines, and
make the runs of runs.py from them.
"""
