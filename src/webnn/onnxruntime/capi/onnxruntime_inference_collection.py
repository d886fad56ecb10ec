# ruff: noqa: F401
from typing import Any

from webnn.onnxruntime import installed
from webnn.onnxruntime.binding import IOBinding
from webnn.onnxruntime.session import InferenceSession
from webnn.onnxruntime.values import OrtValue

Session = InferenceSession


def __getattr__(name: str) -> Any:
    return installed.member(name, "capi", "onnxruntime_inference_collection")
