"""A small network, as ONNX Runtime's own tools quantise it."""

import numpy as np
import onnx
import pytest
from support.rewriting import operator_names
from support.samples import floats
from support.single_nodes import run_onnx_runtime

import webnn
from webnn.passes import optimize

pytestmark = pytest.mark.full

NETWORK = """
<ir_version: 10, opset_import: ["" : 21]> g (float[N, 3, 12, 12] x) => (float[N, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, first, first_bias)
    b = Relu(a)
    c = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (b)
    d = Conv <pads = [1, 1, 1, 1], group = 8> (c, depthwise)
    e = Add(c, d)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    h = Gemm <transB = 1> (g, hidden, hidden_bias)
    y = MatMul(h, head)
}"""
WEIGHTS = {
    "first": (8, 3, 3, 3), "first_bias": (8,), "depthwise": (8, 1, 3, 3), "hidden": (32, 8), "hidden_bias": (32,),
    "head": (32, 5),
}  # fmt: skip


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_statically_quantised_network_computes_in_integers(tmp_path, form, per_channel):
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": floats(16, 3, 12, 12)}])

        def get_next(self):
            return next(self.batches, None)

    original, path = onnx.parser.parse_model(NETWORK), tmp_path / "quantized.onnx"
    original.graph.initializer.extend(onnx.numpy_helper.from_array(floats(*s) / 3, n) for n, s in WEIGHTS.items())
    feeds = {"x": floats(32, 3, 12, 12)}
    (exact,) = run_onnx_runtime(original, feeds)
    options = {"per_channel": per_channel, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(original, path, Calibration(), quantization.QuantFormat[form], **options)

    model = webnn.load(path)
    names = operator_names(optimize(model.graph))
    assert names.count("convolution_integer") == names.count("matmul_integer") == 2
    (theirs,) = run_onnx_runtime(onnx.load(path), feeds)
    assert np.abs(model.run(feeds)["y"] - exact).mean() <= 1.1 * np.abs(theirs - exact).mean()
