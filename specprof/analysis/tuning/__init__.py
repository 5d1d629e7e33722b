"""`specprof tune`: the best draft length at each load, from any runs of one server.

`measured` takes each source apart by load, `loads` puts like loads together, and `table` fills in
the lengths that did not run. `next_run` says which of those is worth running, and `schedule` which
to set.
"""

from specprof.analysis.tuning.table import Tuning, tune

__all__ = ["Tuning", "tune"]
