"""Operators that call subgraphs."""

from collections.abc import Sequence

import tflite

from webnn import ops
from webnn.importers import checks
from webnn.importers.static import scalar
from webnn.importers.tflite.file import Operation
from webnn.importers.tflite.node import TfliteNode, converts
from webnn.ir import Builder, Constant, Graph, TensorType, Value, dims
from webnn.ir.types import int64


def called_subgraphs(operation: Operation) -> list[int]:
    match operation.kind:
        case "IF":
            options = operation.options(tflite.IfOptions)
            return [options.ThenSubgraphIndex(), options.ElseSubgraphIndex()]
        case "WHILE":
            options = operation.options(tflite.WhileOptions)
            return [options.CondSubgraphIndex(), options.BodySubgraphIndex()]
        case "STABLEHLO_COMPOSITE":
            return [operation.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()]
    return []


@converts("STABLEHLO_COMPOSITE")
def composite(node: TfliteNode) -> Sequence[Value]:
    return node.caller.inline(called_subgraphs(node.operation)[0], node.values)


@converts("IF")
def if_else(node: TfliteNode) -> Sequence[Value]:
    condition, inputs, branches = scalar(node[0]), node.values[1:], called_subgraphs(node.operation)
    if isinstance(condition, Constant):
        return node.caller.inline(branches[0 if condition.array else 1], inputs)

    def region(branch: int) -> Graph:
        with Builder.active().region() as builder:
            return builder.finish(node.caller.inline(branch, inputs))

    return ops.if_else(condition, then=region(branches[0]), otherwise=region(branches[1]))


@converts("WHILE")
def while_loop(node: TfliteNode) -> Sequence[Value]:
    """TensorFlow carries weights round the loop too. Here the body reads them from outside, so they stay constants."""
    test, step = called_subgraphs(node.operation)
    initial = node.values
    changing = [position for position, same in enumerate(node.caller.unchanged(step)) if not same]
    types = {position: initial[position].type for position in changing}

    def merged(carried: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(changing, carried))
        return [replaced.get(position, value) for position, value in enumerate(initial)]

    def goes_on(values: Sequence[Value]) -> Value:
        condition = checks.single(node.caller.inline(test, values), "the test's list of outputs")
        return scalar(condition)

    while True:  # Each round that finds a size to vary gives it a name, until none is left.
        with Builder.active().region() as builder:
            builder.input("iteration", TensorType(int64, ()))
            following = node.caller.inline(step, merged([builder.input(f"carried{p}", types[p]) for p in changing]))
            widened = {p: _widened(initial[p].type, types[p], following[p].type) for p in changing}
            if widened == types:
                body = builder.finish([goes_on(following), *(following[position] for position in changing)])
                break
            types = widened
    return merged(ops.loop(None, goes_on(initial), [initial[position] for position in changing], body=body))


def _widened(first: TensorType, inside: TensorType, following: TensorType) -> TensorType:
    sizes = zip(first.shape, inside.shape, following.shape, strict=True)
    return TensorType(inside.dtype, (dims.fresh() if start == size != after else size for start, size, after in sizes))
