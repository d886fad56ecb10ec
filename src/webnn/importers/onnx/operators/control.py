"""Branches and loops."""

from collections.abc import Sequence
from functools import partial

from webnn import ops
from webnn.importers import checks, static
from webnn.importers.onnx.containers import TRUE, Item
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.regions import choose, count_through, repeat
from webnn.importers.onnx.registry import converts
from webnn.importers.ranks import AnyRank
from webnn.importers.shaping import gathered, move_axis
from webnn.ir import Constant, Value


@converts("If")
def branch(node: OnnxNode) -> Sequence[Item | AnyRank]:
    then, otherwise = (partial(node.scope.enter, node.attribute(name), {}) for name in ("then_branch", "else_branch"))
    return choose(node[0], then, otherwise)


@converts("Loop")
def loop(node: OnnxNode) -> Sequence[Item]:
    body = node.attribute("body")
    trip_count, condition = (static.scalar(node[index]) if node.has(index) else None for index in (0, 1))

    def step(iteration: Value, carried: Sequence[Item]) -> Sequence[Item]:
        # Some exporters declare these two as vectors of one element.
        ranks = [len(value.type.tensor_type.shape.dim) for value in body.input[:2]]
        controls = [ops.reshape(value, [1] * rank) for value, rank in zip((iteration, TRUE), ranks)]
        # The specification ignores the body's condition if the loop has none, but exporters write `break` that way.
        return node.scope.call(body, [*controls, *carried])

    initial = [node.item(index) for index in range(2, len(node.inputs))]
    if isinstance(trip_count, Constant) and trip_count.array <= 0 and len(body.output) == 1 + len(initial):
        return initial  # The body may not even fit them, as when it reads from an empty sequence.
    return repeat(trip_count, condition, initial, step)


def _scan(node: OnnxNode, inputs: Sequence[Value], backward: Sequence[int]) -> list[Value]:
    """The final states, then the outputs of every step stacked on a first axis."""
    count = node.attribute("num_scan_inputs")
    if not 0 < count <= len(inputs):
        node.fail(f"num_scan_inputs is {count}, but there are {len(inputs)} inputs")
    states, scanned = inputs[:-count], []
    axes = checks.counted(node.attribute("scan_input_axes", [0] * count), count, "scan_input_axes")
    directions = checks.counted(backward or [0] * count, count, "the list of directions")
    for input, axis, turned in zip(inputs[-count:], axes, directions):
        (axis,) = node.axes([axis], input.rank)
        scanned.append((ops.reverse(input, axes=[axis]) if turned else input, axis))
    length, *others = (input.shape[axis] for input, axis in scanned)
    for other in others:
        node.require(length - other, "one input has {} steps and another {}", length, other)

    def step(index: Value, *states: Value) -> Sequence[Item]:
        return node.scope.call(node.attribute("body"), [*states, *(gathered(x, index, axis) for x, axis in scanned)])

    return count_through(length, states, step)


@converts("Scan", since=8)
def scan_in_batches(node: OnnxNode) -> Sequence[Value]:
    if node.has(0):
        node.refuse("sequence_lens, which Scan has only in opset 8,")
    inputs = [node[index] for index in range(1, len(node.inputs))]

    def sample(index: Value) -> Sequence[Value]:
        picked = [ops.gather(input, index, rule=ops.IndexRule.STRICT) for input in inputs]
        return _scan(node, picked, node.attribute("directions", []))

    return count_through(inputs[0].shape[0], [], sample)


@converts("Scan", since=9)
def scan(node: OnnxNode) -> Sequence[Value]:
    results = _scan(node, node.tensors, node.attribute("scan_input_directions", []))
    first = len(node.inputs) - node.attribute("num_scan_inputs")
    for position, turned in enumerate(node.attribute("scan_output_directions", []), first):
        results[position] = ops.reverse(results[position], axes=[0] if turned else [])
    for position, axis in enumerate(node.attribute("scan_output_axes", []), first):
        results[position] = move_axis(results[position], 0, *node.axes([axis], results[position].rank))
    return results
