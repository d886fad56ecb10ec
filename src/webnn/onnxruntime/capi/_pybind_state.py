from webnn.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from webnn.onnxruntime.capi.onnxruntime_pybind11_state import __getattr__  # noqa: F401
