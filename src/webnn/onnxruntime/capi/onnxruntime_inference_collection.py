# ruff: noqa: F401
from webnn.onnxruntime.binding import IOBinding
from webnn.onnxruntime.session import InferenceSession
from webnn.onnxruntime.values import OrtValue
