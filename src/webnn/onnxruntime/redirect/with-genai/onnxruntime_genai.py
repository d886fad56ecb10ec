"""GenAI asks `find_spec` for the folder of ONNX Runtime's library, which is right only once that has been imported."""

import importlib.machinery
import importlib.util
import os
import sys

importlib.import_module("onnxruntime")
spec = importlib.machinery.PathFinder.find_spec(__name__, [at for at in sys.path if at != os.path.dirname(__file__)])
if not spec or not spec.loader:
    raise ModuleNotFoundError(f"No module named '{__name__}'", name=__name__)
sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
