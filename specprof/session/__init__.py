"""What the verbs do once their options are read. Only this package joins collectors to views.

`live` records a running server: start at `live/run.py`. `launch` starts that server, for `specprof
run`. `sources` opens files, and `analyser` turns a recording into a report. `dashboard`,
`prometheus` and `export` show a recording in the terminal, to a scraper and in Perfetto.
"""
