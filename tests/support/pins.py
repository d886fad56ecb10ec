"""Lists of the conformance cases that a back end fails, refuses or moves. `WEBNN_UPDATE_PINS=1` rewrites them."""

import os
from pathlib import Path

FOLDER = Path(__file__).parent / "pins"


def assert_pinned(name, **outcomes):
    """Each keyword is an outcome, with the cases that had it."""
    lines = sorted(f"{outcome}: {case.name}" for outcome, cases in outcomes.items() for case in cases)
    path = FOLDER / f"{name}.txt"
    if os.environ.get("WEBNN_UPDATE_PINS"):
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    assert lines == path.read_text("utf-8").splitlines()
