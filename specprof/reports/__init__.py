"""The results of an analysis, for people and for programs. Nothing here works out a figure.

For people, each command builds a `document.Document`, which `text` or `markdown` renders. Start
with `report`, which lists the report's `sections`. For programs, `json_report` and `prometheus`
read the figures directly, and `chrome_trace` streams a recording's own rows.
"""
