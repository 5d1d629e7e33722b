"""What the verbs do once their options are read. This package joins collectors to views.

`live` records a running server into `sinks`: start at `live.run`. `launch` starts that server, for
`specprof run`. `sources` opens files, and `analyser` turns a recording into a report. `dashboard`
shows a recording in the terminal; `export` writes it as a Chrome trace, which `viewer` serves.
`doctor`, `linkbench` and `replay` serve the verbs of those names.
"""
