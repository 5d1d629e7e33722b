"""A profiler for speculative decoding."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from specprof.errors import SpecprofError

if TYPE_CHECKING:
    from specprof.recording.reader import Recording

__version__ = "0.1.0"
__all__ = ["SpecprofError", "load"]


def load(path: str | os.PathLike[str]) -> Recording:
    """Open a `.specprof` recording, finished or not. Its tables are pandas frames."""
    # pandas is slow to import, and neither `--help` nor attaching needs it.
    from specprof.recording.reader import Recording

    return Recording(path)
