"""A profiler for speculative decoding."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specprof.errors import SpecprofError
from specprof.version import __version__

if TYPE_CHECKING:
    import os
    from collections.abc import Sequence

    from specprof.recording.reader import Recording
    from specprof.session.notebook import NotebookReport

    Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# A submodule named `report` or `load` would take the function's place once it was imported.
__all__ = ["SpecprofError", "__version__", "load", "report"]


def load(path: Source) -> Recording:
    """Open a recording, a log, saved metrics, traces or `sample:NAME` as pandas frames."""
    # pandas is slow to import, and neither `--help` nor attaching needs it.
    from specprof.session.notebook import load_source

    return load_source(path)


def report(
    source: Source | Recording, baseline: Source | Recording | float | None = None
) -> NotebookReport:
    """What `specprof report` says of a source. Print it, or take its JSON with `.to_dict()`.

    `baseline` is a source with speculation off, or its tok/s over all requests.
    """
    from specprof.session.notebook import report_on

    return report_on(source, baseline)
