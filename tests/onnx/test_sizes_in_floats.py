"""Arithmetic on sizes rounds as the graph spells it, and usual formulas stay symbolic."""

import numpy as np
import pytest
from support.onnx_text import load

from webnn.ir import dims
from webnn.reference import evaluate

SCALED = """g (uint8[n, 0] x) => (uint8[m, 0] y, int64[1] count)
    <int64 up = {{{}}}, {type} down = {{{}}}, int64[1] zero = {{0}}> {{
    n = Shape <end = 1> (x)  top = Mul (n, up)  real = Cast <to = {code}> (top)  ratio = Div (real, down)
    whole = Ceil (ratio)  count = Cast <to = 7> (whole)  shape = Concat <axis = 0> (count, zero)
    y = Reshape <allowzero = 1> (x, shape) }}"""


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("up", "down"), [(1, 2), (3, 7), (160, 441)])
def test_every_size_rounds_as_spelled(up, down, backend):
    model = load(SCALED.format(up, down, type="float", code=1), backend)
    for n in 7, 2205102, 2**24 // 3, 2**24 // 3 + 2, 2**24 - 1, 2**24 + 1, 2**26 + 3, 2**30 + 77, 10:
        expected = int(np.ceil(np.float32(n * up) / np.float32(down)))
        results = model.run({"x": np.empty((n, 0), np.uint8)})
        assert (results["count"].item(), len(results["y"])) == (expected, expected)


def test_float16_rounds_too():
    model = load(SCALED.format(1, 0x4000, type="float16", code=10))  # The text gives float16's bits: this is 2.
    assert model.run({"x": np.empty((2049, 0), np.uint8)})["count"] == 1024


def test_a_usual_formula_stays_symbolic():
    model = load(SCALED.format(1, 2, type="float", code=1))
    assert model.graph.outputs["y"].shape == (dims.ceildiv(dims.named("n"), 2), 0)


def test_the_usual_graph_alone_refuses_just_the_sizes_that_would_round():
    graph = load(SCALED.format(1, 2, type="float", code=1)).graph
    assert evaluate(graph, {"x": np.empty((2**24 - 1, 0), np.uint8)})["count"] == 2**23
    with pytest.raises(TypeError, match="too large"):
        evaluate(graph, {"x": np.empty((2**24 + 1, 0), np.uint8)})
