"""Squeeze without axes, of a size that depends on data."""

import numpy as np
import pytest
from support.onnx_text import floats, load, on_both_back_ends, parse

from webnn import ops

FOUND = "good = Greater (x, zero)  found = NonZero (good)"
CONSTANTS = "<float zero = {0}, int64[2] rows = {-1, 2}, int64[1] flat = {-1}, int64 three = {3}>"
FUNCTION = '<domain: "local", opset_import: ["" : 21]> tidy (a) => (b) { b = Squeeze (a) }'
BODIES = {
    "reshaped": "i = Squeeze (found)  p = Gather (table, i)  y = Reshape (p, rows)",
    "an output": "i = Squeeze (found)  y = Gather (table, i)",
    "its shape": "i = Squeeze (found)  p = Gather (table, i)  s = Shape (p)  y = Cast <to = 1> (s)",
    "its shape reused": """i = Squeeze (found)  p = Gather (table, i)
        s = Shape (p)  e = ConstantOfShape (s)  y = Add (e, p)""",
    "another axis": "i = Squeeze (found)  p = Gather (table, i)  y = ReduceMax <keepdims = 0> (p, flat)",
    "in a function": "i = local.tidy (found)  p = Gather (table, i)  n = Neg (table)  y = Reshape (p, rows)",
    "twice": """i = Squeeze (found)  bad = Not (good)  rest = NonZero (bad)  j = Squeeze (rest)
        p = Gather (table, i)  y = Gather <axis = -1> (wide, j)  z = Identity (p)""",
    "combined": """i = Squeeze (found)  bad = Not (good)  rest = NonZero (bad)  j = Squeeze (rest)
        p = Gather (wide, i)  y = Gather <axis = -1> (p, j)""",
    "in a loop": """y = Loop (three, "") <body = step (int64 n, bool go) => (bool more, float[] sum) {
        more = Identity (go)  i = Squeeze (found)  p = Gather (table, i)  sum = ReduceSum <keepdims = 0> (p) }>""",
    "out of a branch": """first = Gather (good, three)  i = If (first) <
        then_branch = a () => (int64[] u) { u = Squeeze (found) },
        else_branch = b () => (int64[] v) { w = Neg (found)  v = Squeeze (w) }>
        y = Gather (table, i)""",
}


def graph(body):
    inputs = "float[4] x, float[4, 2] table, float[4, 4] wide"
    return f"g ({inputs}) => (float[] y) {CONSTANTS} {{ {FOUND} {body} }} {FUNCTION}"


def feeds(count):
    return {"x": np.float32(np.arange(4) >= 4 - count), "table": floats(4, 2), "wide": floats(4, 4)}


@on_both_back_ends
@pytest.mark.parametrize("name", BODIES)
def test_any_number_of_detections_gives_what_onnx_runtime_gives(name, backend):
    model = load(graph(BODIES[name]), backend)
    peer = pytest.importorskip("onnxruntime").InferenceSession(parse(graph(BODIES[name])).SerializeToString())
    assert list(model.outputs) == ["y"]
    for count in 2, 1, 0, 3, 4:
        ((_, result),), (expected,) = model.run(feeds(count)).items(), peer.run(None, feeds(count))
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_only_the_nodes_up_to_where_the_rank_is_fixed_are_doubled():
    steps = "".join(
        f"i{n} = Squeeze (found)  p{n} = Gather (table, i{n})  "
        f"r{n} = Reshape (p{n}, rows)  s{n + 1} = Add (s{n}, r{n})\n"
        for n in range(12)
    )
    model = load(graph(f"s0 = Identity (zero)  {steps}  y = Exp (s12)"))
    assert sum(node.operator is ops.exp for node in model.graph.walk()) == 1
    np.testing.assert_allclose(model.run(feeds(1))["y"], np.exp(12 * floats(4, 2)[3:]), rtol=1e-4)


def test_a_node_that_cannot_take_the_lower_rank_fails_only_then():
    model = load(graph("i = Squeeze (found)  p = Gather (table, i)  y = Transpose <perm = [1, 0]> (p)"))
    assert np.array_equal(model.run(feeds(2))["y"], floats(4, 2)[2:].T)
    with pytest.raises(TypeError, match=r"rank that depends on data.*Transpose"):
        model.run(feeds(1))


def test_a_node_that_needs_the_lower_rank_fails_only_without_it():
    model = load(graph("i = Squeeze (found)  p = Gather (table, i)  y = Transpose <perm = [0]> (p)"))
    assert np.array_equal(model.run(feeds(1))["y"], floats(4, 2)[3])
    with pytest.raises(TypeError, match=r"rank that depends on data.*Transpose"):
        model.run(feeds(2))
