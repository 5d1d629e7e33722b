"""Inputs that are kept outside the repository: SPECPROF_SHARED names their folder."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("SPECPROF_SHARED") or Path(__file__).parents[3] / "shared")
DATA = SHARED / "data"

needs_shared_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="needs the shared data; set SPECPROF_SHARED"
)
