"""Makes `import onnxruntime` find `webnn.onnxruntime`."""

import os
import sys
from pathlib import Path

from webnn.errors import InvalidStateError

_REDIRECT = str(Path(__file__).with_name("redirect"))


def install() -> None:
    """From now on, `import onnxruntime` gives this package, here and in the Python processes that this one starts.

    Call it before importing the library that is to use it. Nothing on disk changes.
    """
    if "onnxruntime" in sys.modules and sys.modules["onnxruntime"] is not sys.modules[__package__]:
        raise InvalidStateError(
            "onnxruntime is already imported; call install() before importing anything that uses it"
        )
    # multiprocessing hands sys.path on to its workers; other children read the environment.
    sys.path[:] = dict.fromkeys([_REDIRECT, *sys.path])
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_REDIRECT, *inherited]))
