"""Counts since attaching. They are summed as rows arrive, so a size cap cannot lower them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from specprof.analysis.observe.builders import source_of
from specprof.model.facts import Facts
from specprof.model.figure import Known
from specprof.model.reasons import Reason, Why
from specprof.model.tables import Rows
from specprof.records import TABLES

# Each column, and the figures that are estimates only where it is one.
COLUMNS = {
    "request_steps": ("tokens_per_step",),
    "drafts": ("accept_length",),
    "drafted": ("accept_length",),
    "accepted": ("accept_length",),
    "delivered": ("tokens_per_step", "tokens_per_s"),
}


@dataclass(frozen=True)
class CountsSinceAttach:
    rows: int = 0  # steps, or windows where the source has those
    lost_steps: int = 0
    sums: Mapping[str, int] = field(default_factory=dict)  # of the columns that had a value

    def plus(self, tables: Mapping[str, Sequence[Rows]], facts: Facts) -> CountsSinceAttach:
        table = "steps" if source_of(facts).has_single_steps else "windows"
        lost_steps, sums = max(self.lost_steps, facts.lost_steps), dict(self.sums)
        if not tables.get(table):
            return CountsSinceAttach(self.rows, lost_steps, sums)
        rows = np.concatenate(tables[table])
        for name in COLUMNS:
            values = rows[:, TABLES[table].index(name)]
            if known := values[values >= 0].tolist():
                sums[name] = sums.get(name, 0) + sum(known)
        return CountsSinceAttach(self.rows + len(rows), lost_steps, sums)

    def known(self, facts: Facts) -> dict[str, Known]:
        """Without what this source does not count. A probe's zero is a measurement."""
        sums = {} if "counts" in facts.absent else dict(self.sums)
        if source_of(facts).has_single_steps:
            if not self.rows and "counts" not in facts.absent:
                sums = dict.fromkeys(COLUMNS, 0)
            sums |= {"steps": self.rows, "lost_steps": self.lost_steps}
        return {name: Known(count, _origin(name, facts)) for name, count in sums.items()}


def _origin(name: str, facts: Facts) -> Reason | None:
    keys = ("counts", f"counts.{name}", *COLUMNS[name]) if name in COLUMNS else ()
    return next((Why.STATED(facts.estimated[key]) for key in keys if key in facts.estimated), None)
