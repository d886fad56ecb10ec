"""Models of one ONNX node, run as imported, as core operators, and by ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from webnn.importers import read_model
from webnn.passes import decompose, optimize
from webnn.reference import evaluate


class Fed:
    """An array that the model takes as an input. Its first `named` axes get named sizes."""

    def __init__(self, array, named=0):
        self.array, self.named = np.asarray(array), named


def single_node(op_type, *inputs, outputs=1, version=22, **attributes):
    """The model and its feeds. `op_type` may begin with a domain. `outputs` is a count, or a flag for each output."""
    domain, _, op_type = op_type.rpartition(".")
    names = ["" if given is None else f"x{index}" for index, given in enumerate(inputs)]
    flags = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{index}" if wanted else "" for index, wanted in enumerate(flags)]
    feeds, declared, initializers = {}, [], []
    for name, given in zip(names, inputs):
        if isinstance(given, Fed):
            feeds[name] = given.array
            shape = [f"{name}_{axis}" if axis < given.named else size for axis, size in enumerate(given.array.shape)]
            declared.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given.array.dtype), shape)
            )
        elif given is not None:
            initializers.append(numpy_helper.from_array(np.asarray(given), name))
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], "g", declared, [onnx.ValueInfoProto(name=name) for name in results if name], initializers
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run_onnx_runtime(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_gives(model, feeds, expected, tolerance=2e-5):
    """The imported graph gives `expected`, and so does what the passes make of it."""
    imported = read_model(model).graph
    for graph in imported, decompose(optimize(imported), lambda node: False):
        for got, wanted in zip(evaluate(graph, feeds).values(), expected, strict=True):
            assert got.dtype == wanted.dtype
            atol = tolerance * (max(1, np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 1)
            np.testing.assert_allclose(got.astype("float64"), wanted.astype("float64"), rtol=0, atol=atol, strict=True)


def assert_matches_onnx_runtime(op_type, *inputs, tolerance=2e-5, **options):
    model, feeds = single_node(op_type, *inputs, **options)
    assert_gives(model, feeds, run_onnx_runtime(model, feeds), tolerance)
