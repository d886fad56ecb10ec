"""Activations keep a small relative error near zero and far out in their tails."""

import math

import numpy as np
import pytest
from support.kernels import compiled, graph_of
from support.onnx_text import load

from webnn import ops, reference
from webnn.compiler.isa import available_instruction_sets


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x):
    return x * np.array([math.erfc(-each / math.sqrt(2)) for each in x.tolist()]) / 2


def cubic(x):
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)


def arguments(dtype):
    sizes = np.concatenate([np.linspace(0, 16, 4001), np.linspace(16, 110, 500), np.geomspace(1e-30, 1e4, 500)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_within(got, wanted, units, slack=2):
    """`units` in the last place, and `slack` of the smallest denormal."""
    info = np.finfo(got.dtype)
    bound = units * float(info.eps) * np.abs(wanted) + slack * float(info.smallest_subnormal)
    assert (np.abs(got - wanted) / bound).max() <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("engine", ["reference", *available_instruction_sets()])
def test_tails(engine, dtype):
    def function(x):
        return ops.gelu(x), ops.gelu(x, approximate=True), ops.sigmoid(x), ops.softplus(x), ops.elu(x)

    graph, feeds = graph_of(function, arguments(dtype))
    results = reference.evaluate(graph, feeds) if engine == "reference" else compiled(graph, engine).run(feeds)
    x = feeds["x0"].astype(np.float64)
    below = np.minimum(x, 0)
    assert_within(results["0"], gelu(x), (8 if dtype is np.float32 else 16) + 2 * below**2, slack=40)
    assert_within(results["1"], x * sigmoid(cubic(x)), 4 + 3 * np.abs(cubic(below)), slack=40)
    assert_within(results["2"], sigmoid(x), 4 + (dtype is np.float64) * np.abs(below))
    assert_within(results["3"], np.logaddexp(x, 0), 4)
    assert_within(results["4"], np.where(x < 0, np.expm1(below), x), 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_special_values(dtype):
    x = np.array([np.inf, -np.inf, np.nan, 0, 60000, -60000], dtype)
    graph, feeds = graph_of(lambda x: [ops.gelu(x), ops.gelu(x, approximate=True), ops.sigmoid(x)], x)
    rectified = [np.inf, np.nan, np.nan, 0, 60000, 0]
    np.testing.assert_array_equal(
        list(compiled(graph).run(feeds).values()), [rectified, rectified, [1, 0, np.nan, 0.5, 1, 0]]
    )


FORMULAS = {
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Selu": lambda x: 1.0507010221481323 * np.where(x < 0, 1.6732631921768188 * np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Asin": np.arcsin,
    "Acos": np.arccos,
}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", FORMULAS)
@np.errstate(all="ignore")
def test_formulas_of_the_onnx_importer(name, backend):
    x = arguments(np.float32)
    wanted = FORMULAS[name](x.astype(np.float64))
    finite = np.isfinite(wanted.astype(np.float32))
    got = load(f"g (float[n] x) => (float[n] y) {{ y = {name}(x) }}", backend).run({"x": x})["y"]
    assert_within(got[finite], wanted[finite], 8, slack=110)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_mean_variance_normalization_does_not_cancel(backend):
    model = load("g (float[2,6] x) => (float[2,6] y) { y = MeanVarianceNormalization<axes=[-1]>(x) }", backend)
    y = model.run({"x": np.float32([[3.3] * 6, [9999, 10001] * 3])})["y"]
    assert y.tolist() == [[0] * 6, [-1, 1] * 3]
