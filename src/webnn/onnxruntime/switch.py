"""Makes `import onnxruntime` find `webnn.onnxruntime`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from webnn.backends.ort_package import ort_folder, switch_telemetry_off
from webnn.errors import InvalidStateError
from webnn.onnxruntime import capi

_REDIRECT = Path(__file__).with_name("redirect")


def install() -> None:
    """From now on, `import onnxruntime` gives this package, here and in the Python processes that this one starts.

    Call it before importing the library that is to use it. Nothing on disk changes.
    """
    if "onnxruntime" in sys.modules and sys.modules["onnxruntime"] is not sys.modules[__package__]:
        raise InvalidStateError(
            "onnxruntime is already imported; call install() before importing or calling anything that uses it"
        )
    folders = [str(_REDIRECT)]
    if not ort_folder():
        folders.append(str(_REDIRECT / "without-onnxruntime"))  # It answers `importlib.metadata`.
    elif find_spec("onnxruntime_genai"):
        folders.append(str(_REDIRECT / "with-genai"))
    # multiprocessing hands sys.path on to its workers; other children read the environment.
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*folders, *inherited]))


def take_the_name() -> None:
    """Makes this package `onnxruntime`. Submodules that it does not replace come from the installed ONNX Runtime."""
    switch_telemetry_off()
    package = sys.modules[__package__]
    if folder := ort_folder():
        package.__path__.insert(0, str(folder))  # Those who look for its libraries look in the first.
        capi.__path__.append(str(folder / "capi"))
    sys.modules.update({f"onnxruntime.capi.{name}": getattr(capi, name) for name in capi.__all__})
    sys.modules.update({"onnxruntime": package, "onnxruntime.capi": capi})
