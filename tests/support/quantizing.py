"""Small models and samples for the tests of `webnn.quantize`."""

import numpy as np
from onnx import numpy_helper

import webnn
from support.onnx_text import floats, parse


def with_weights(text, context=None, **weights):
    """Loads a model in ONNX's text syntax, in which the names of `weights` are constants."""
    proto = parse(text)
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return webnn.load(proto, context or webnn.create_context(threads=1))


def perceptron(context=None, dtype=np.float32, **changes):
    weights = {"w1": floats(64, 96, seed=1) / 8, "b1": floats(96, seed=2), "w2": floats(96, 48, seed=3) / 8} | changes
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    text = f"""g ({kind}[n, 64] x) => ({kind}[n, 48] y) {{
        [first] h = Gemm(x, w1, b1)
        r = Relu(h)
        [second] y = MatMul(r, w2)
    }}"""
    return with_weights(text, context, **{name: array.astype(dtype) for name, array in weights.items()})


def rows(count, *shape, dtype=np.float32, first_seed=100):
    return [{"x": floats(*shape, seed=first_seed + number).astype(dtype)} for number in range(count)]


def error_of(model, original, feeds):
    pairs = zip(model.run(feeds).values(), original.run(feeds).values(), strict=True)
    return max(np.linalg.norm(np.float64(a) - np.float64(b)) / np.linalg.norm(np.float64(b)) for a, b in pairs)
