"""What the verbs do once their options are read. This package joins collectors to views.

`live` records a running server into `sinks`: start at `live.run`. `launch` starts that server, for
`specprof run`. `sources` opens files, and `analyser` turns a recording into a report. `dashboard`
and `export` show a recording in the terminal and in Perfetto. `doctor`, `linkbench` and `replay`
serve the verbs of those names.
"""
