"""The inner modules of ONNX Runtime that other people's code imports from.

Under the name `onnxruntime` they are loaded a second time, so they define nothing themselves.
"""

from webnn.onnxruntime.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
