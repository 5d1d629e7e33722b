"""Where the tests find the checkout, their fixtures, and other people's files."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
SHARED = Path(os.environ.get("SPECPROF_SHARED") or ROOT.parent / "shared")
CASES = ROOT / "tests/cases"  # inputs that once got a wrong verdict
