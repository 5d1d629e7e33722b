"""Opening the runs that `specprof tune` is given: several recordings, beside any other sources."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.session.sources import open_each_source

if TYPE_CHECKING:
    from specprof.recording.reader import Recording


def open_each(paths: Sequence[Path], stack: ExitStack) -> list[Recording]:
    return open_each_source(paths, stack)
