"""Outside test sets, which live beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"

# CI must use the sets, so there their absence is a failure.
needs_shared = pytest.mark.skipif(not SHARED.is_dir() and not os.environ.get("CI"), reason=f"{SHARED} is absent")
