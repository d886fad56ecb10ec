"""ONNX models of any length, in the shapes that make a loader quadratic or deeply recursive.

From the `tests` folder, to time loading them: python -m support.large_models 5000 50000 [--only chain]
"""

import argparse
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import webnn


def _tensor(name, shape=(4, 8)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _model(nodes, inputs, outputs, constants=()):
    inputs = [_tensor(value) if isinstance(value, str) else value for value in inputs]
    weights = [numpy_helper.from_array(array, name) for name, array in dict(constants).items()]
    graph = helper.make_graph(nodes, "large", inputs, [_tensor(name, None) for name in outputs], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def _weights(count, *shape):
    return dict(zip(_names("w", count), np.random.default_rng(0).standard_normal((count, *shape), np.float32)))


def _names(stem, count):
    return [f"{stem}{number}" for number in range(count)]


def _in_a_row(kind, count):
    return [make_node(kind, [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]


def _side_by_side(count):
    return [make_node("Add", ["x", f"w{i}"], [f"v{i}"]) for i in range(count)]


def chain(count):
    nodes = [make_node(("Sin", "Relu", "Neg")[i % 3], [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    return _model(nodes, ["v0"], [f"v{count}"])


def constants(count):
    nodes = [*_in_a_row("Min", count), make_node("MatMul", [f"v{count}", "w"], ["y"])]
    return _model(nodes, ["v0"], ["y"], {"w": np.eye(8, dtype=np.float32), **_weights(count, 8)})


def matmuls(count):
    return _model(_in_a_row("MatMul", count), ["v0"], [f"v{count}"], _weights(count, 8, 8))


def outputs(count):
    return _model(_side_by_side(count), ["x"], _names("v", count), _weights(count, 8))


def fan(count):
    nodes = [*_side_by_side(count), make_node("Concat", _names("v", count), ["y"], axis=0)]
    return _model(nodes, ["x"], ["y"], _weights(count, 8))


def inputs(count):
    """Joined, split again and summed."""
    joined = make_node("Concat", _names("x", count // 2), ["all"], axis=0)
    split = make_node("Split", ["all"], parts := _names("v", count // 2), num_outputs=count // 2)
    return _model([joined, split, make_node("Sum", parts, ["y"])], joined.input, ["y"])


def tree(count):
    leaves = count // 2
    nodes = [make_node("Add", [f"v{2 * i}", f"v{2 * i + 1}"], [f"v{leaves + i}"]) for i in range(leaves - 1)]
    return _model(_side_by_side(leaves) + nodes, ["x"], nodes[-1].output, _weights(leaves, 8))


def shuffles(count):
    steps = ("Reshape", ["shape"]), ("Transpose", [])
    nodes = [make_node(steps[i % 2][0], [f"v{i}", *steps[i % 2][1]], [f"v{i + 1}"]) for i in range(count)]
    nodes.append(make_node("MatMul", [f"v{count}", "w0"], ["y"]))
    return _model(nodes, [_tensor("v0", [2, 18])], ["y"], {"shape": np.array([3, 2, 3, 2]), **_weights(1, 3, 3)})


def branches(count):
    def arm(kind, i):
        return helper.make_graph([make_node(kind, [f"v{i}"], [f"{kind}{i}"])], "arm", [], [_tensor(f"{kind}{i}")])

    arms = [{"then_branch": arm("Neg", i), "else_branch": arm("Abs", i)} for i in range(count // 3)]
    nodes = [make_node("If", ["c"], [f"v{i + 1}"], **each) for i, each in enumerate(arms)]
    return _model(nodes, ["v0", helper.make_tensor_value_info("c", TensorProto.BOOL, [])], nodes[-1].output)


SHAPES = {
    shape.__name__: shape for shape in (chain, constants, matmuls, outputs, fan, inputs, tree, shuffles, branches)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    arguments = parser.parse_args()
    webnn.load(chain(1))
    for name, count in ((name, count) for name in arguments.only for count in arguments.counts):
        model, start = SHAPES[name](count), time.process_time()
        webnn.load(model)
        print(f"{name:10} {count:6} nodes: {time.process_time() - start:5.2f} s of processor time", flush=True)
