"""Finds the programs that tests run."""

import os
import shutil

import pytest


def program(name):
    """Without it the test is skipped, except in CI, which must install it."""
    return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on the PATH")
