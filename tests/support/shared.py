"""Outside test sets, which live beside the checkout and not in it. CONTRIBUTING.md says where they come from."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"

TESTED_BY = {
    "wpt/conformance": "WebNN conformance and validation, on every back end (scripts/convert_wpt.py makes this set)",
    "wpt/spec-operators.json": "the builder's signatures, and exported JavaScript under Node",
    "traps": "small ONNX models that engines have answered wrongly",
}


def _needs(name):
    return pytest.mark.skipif(not (SHARED / name).exists(), reason=f"{SHARED / name} is absent")


needs_wpt = _needs("wpt/conformance")
needs_specification = _needs("wpt/spec-operators.json")
needs_traps = _needs("traps")


def absent_sets():
    """A line for each set that is not there, with what goes untested."""
    return [f"{SHARED / name}: {tested}" for name, tested in TESTED_BY.items() if not (SHARED / name).exists()]
