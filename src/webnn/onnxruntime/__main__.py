"""Run a Python program in which `import onnxruntime` finds webnn.

usage: python -m webnn.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]
"""

import os
import subprocess
import sys

from webnn.onnxruntime import install

if __name__ == "__main__":
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__, end="")
        sys.exit(0 if sys.argv[1:] else 2)
    install()
    command = [sys.executable, *sys.argv[1:]]
    if sys.platform == "win32":  # There, exec returns to the shell at once.
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
