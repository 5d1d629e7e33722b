"""Logs, saved metrics, pasted replies and benchmarks' results, read as windows.

To add a format, read log_format.py, and add one file to that engine's `log` package.

texts.py finds a file's known lines by means of scanning/, and prefix.py tells who printed each, and
when. Then reading.py gives startup.py, servers.py, summaries.py and saved_metrics.py their lines,
from which they make the runs of runs.py.
"""
