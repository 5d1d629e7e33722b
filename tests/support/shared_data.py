"""Inputs that are kept outside the repository: SPECPROF_SHARED names their folder."""

import pytest

from tests.support.paths import SHARED

DATA = SHARED / "data"
PASTED = DATA / "pasted"
GPU_RUNS = DATA / "gpu-runs/qwen32b-draft-lengths"

needs_shared_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="needs the shared data; set SPECPROF_SHARED"
)
