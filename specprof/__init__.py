"""A profiler for speculative decoding."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from specprof.errors import SpecprofError
from specprof.version import __version__

if TYPE_CHECKING:
    from specprof.recording.reader import Recording

__all__ = ["SpecprofError", "__version__", "load"]


def load(path: str | os.PathLike[str]) -> Recording:
    """Open a `.specprof` recording, finished or not. Its tables are pandas frames."""
    # pandas is slow to import, and neither `--help` nor attaching needs it.
    from specprof.session.recordings import read_recording

    return read_recording(Path(path))
