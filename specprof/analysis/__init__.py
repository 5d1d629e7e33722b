"""From a recording to figures and reason codes, by pure functions. Start with `report.analyse`.

`observe` turns any source into Observations. `measure` works figures out from those, `predict`
prices changes, and `diagnose` names the limit. `series` adds what only the dashboard shows.
"""
