"""Finds the programs and packages that tests run. Without one a test is skipped, except in CI, where it fails."""

import importlib.util
import os
import shutil

import pytest


def _lacks(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or _lacks(f"{name} on the PATH")


def package(name):
    """For tests marked `full`, since CI runs the quick ones with no optional package."""
    return importlib.util.find_spec(name) or _lacks(f"the package {name}")
