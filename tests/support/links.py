import os

import pytest


def symlink(target, link):
    """Skips the test where there are no links: Windows keeps them for some users, and Wine only pretends."""
    try:
        os.symlink(target, link)
    except OSError:
        if os.name == "posix":
            raise
    if not os.path.islink(link):
        pytest.skip("cannot make symbolic links")
