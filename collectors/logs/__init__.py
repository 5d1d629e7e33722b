"""Logs, saved metrics, pasted replies and benchmarks' results, read as windows.

To add a format, read log_format.py, and add one file to that engine's `log` package.

texts.py leads a file through these:

    exports/      turns the JSON or CSV of a log service back into plain lines
    chunks.py     cuts the text into pieces that fit in memory
    scan.py       finds the known lines, outside what prompts/ hides and after repair.py's work
    prefix.py     tells who printed each, and when
    order.py      puts them back into the order in which they were printed
    guesses.py    drops the origins that prefix.py guessed wrongly

Then reading.py gives startup.py, servers.py, summaries.py and saved_metrics.py their lines, from
which they make the runs of runs.py.
"""
