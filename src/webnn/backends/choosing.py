"""Picks a back end for a caller who has asked only for a GPU."""

import dataclasses

import numpy as np

from webnn import backends, ops
from webnn.backends import BackendName, Options
from webnn.errors import NotSupportedError, OperationError
from webnn.ir import Builder, TensorType
from webnn.ir.types import float32

_BEST_FIRST: tuple[BackendName, ...] = ("onnxruntime", "xla", "directml", "coreml", "webgpu")
"""A vendor's own libraries come before portable shaders."""


def backend_with_gpu(options: Options) -> BackendName:
    """The first that runs a node on a GPU. A provider may be installed where its device or driver is not."""
    with Builder() as builder:
        graph = builder.finish({"y": ops.exp(builder.input("x", TensorType(float32, [2])))})
    reasons = []
    for name in _BEST_FIRST:
        try:
            backend = backends.create(name, dataclasses.replace(options, fallback=False))
            backend.compile(graph).run({"x": np.zeros(2, np.float32)})
        except (NotSupportedError, OperationError) as error:
            reasons.append(f"  {name}: {' '.join(str(error).split())}")
        else:
            return name
    advice = "For any GPU, run: pip install onnxruntime onnxruntime-ep-webgpu"
    raise NotSupportedError("\n".join(["no back end finds a GPU.", *reasons, advice]))
