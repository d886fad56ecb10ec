import subprocess
import sys

import pytest

import webnn


def modules_after(statement):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {statement}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("statement", ["import webnn", "import webnn.cli; webnn.cli.main(['--help'])"])
def test_the_package_and_its_help_load_not_even_numpy(statement):
    assert "numpy" not in modules_after(statement)


def test_every_public_name_is_there():
    assert [getattr(webnn, name).__name__ for name in webnn.__all__] == webnn.__all__
    assert set(webnn.__all__) <= set(dir(webnn))
    assert not hasattr(webnn, "absent")
