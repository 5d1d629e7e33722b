"""What `specprof.load` and `specprof.report` do. They print nothing."""

from __future__ import annotations

import json
import math
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specprof.analysis.references import References
from specprof.errors import SpecprofError
from specprof.recording.reader import Recording
from specprof.session.analyser import Analyser
from specprof.session.console import silence
from specprof.session.sources import open_sources, source_path

if TYPE_CHECKING:
    from specprof.analysis.report import Report


class NotebookReport:
    """The report of a source, in the forms that a program or a notebook asks for."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def to_dict(self) -> dict[str, Any]:
        """What `specprof report --json` prints."""
        from specprof.reports.json_report import as_json

        # Through its text, so that tuples are lists and every key is a string.
        tree: dict[str, Any] = json.loads(json.dumps(as_json(self._report)))
        return tree

    def __repr__(self) -> str:
        from specprof.reports.report import as_text

        return as_text(self._report)

    def _repr_html_(self) -> str:
        from specprof.reports.html import as_notebook_html

        return as_notebook_html(self._report)


def load_source(source: object) -> Recording:
    with _as_a_library(), ExitStack() as stack:
        recording = open_sources(_paths(source), stack)
        # A recording that came through a pipe is read from a temporary file.
        weakref.finalize(recording, stack.pop_all().close)
    return recording


def report_on(source: object, baseline: object) -> NotebookReport:
    plain: Recording | float | None = None
    if isinstance(baseline, Real):
        plain = float(baseline)
        if isinstance(baseline, bool) or not 0 < plain < math.inf:
            raise SpecprofError(f"a baseline in tok/s is a number above 0, and not {baseline}.")
    elif baseline is not None:
        plain = _loaded(baseline)
    with _as_a_library():
        return NotebookReport(Analyser(plain, References())(_loaded(source)))


def _loaded(source: object) -> Recording:
    return source if isinstance(source, Recording) else load_source(source)


def _paths(source: object) -> list[Path]:
    names = source if isinstance(source, list | tuple) else [source]
    if not names:
        raise SpecprofError("the list of sources is empty.")
    return [_path(name) for name in names]


def _path(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise SpecprofError(f"a source is a path or a list of them, not {type(source).__name__}.")
    name = os.fsdecode(source)
    if set(name) & {"\0", "\n"} and not os.path.lexists(name):
        raise SpecprofError("a source is the name of a file, not its text. Save that first.")
    return source_path(os.path.expanduser(name))


@contextmanager
def _as_a_library() -> Iterator[None]:
    try:
        with silence():
            yield
    except OSError as error:
        raise SpecprofError(str(error)) from error
