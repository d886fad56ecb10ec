"""Operators that call subgraphs."""

from collections.abc import Callable, Sequence

import tflite

from webnn import ops
from webnn.importers import checks
from webnn.importers.static import scalar
from webnn.importers.tflite.file import TfliteOperation
from webnn.importers.tflite.node import TfliteNode, converts
from webnn.importers.tflite.variables import Variables
from webnn.ir import Builder, Constant, TensorType, Value, dims
from webnn.ir.types import int64


def called_subgraphs(operation: TfliteOperation) -> list[int]:
    match operation.kind:
        case "IF":
            options = operation.options(tflite.IfOptions)
            return [options.ThenSubgraphIndex(), options.ElseSubgraphIndex()]
        case "WHILE":
            options = operation.options(tflite.WhileOptions)
            return [options.CondSubgraphIndex(), options.BodySubgraphIndex()]
        case "CALL_ONCE":
            return [operation.options(tflite.CallOnceOptions).InitSubgraphIndex()]
        case "STABLEHLO_COMPOSITE":
            return [operation.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()]
    return []


@converts("STABLEHLO_COMPOSITE")
def composite(node: TfliteNode) -> Sequence[Value]:
    return node.caller.inline(called_subgraphs(node.operation)[0], node.values)


@converts("IF")
def if_else(node: TfliteNode) -> Sequence[Value]:
    inputs, (then, otherwise), inline = node.values[1:], called_subgraphs(node.operation), node.caller.inline
    return choose(node.caller.variables, node[0], lambda: inline(then, inputs), lambda: inline(otherwise, inputs))


def choose(variables: Variables, condition: Value, *branches: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """The results of the first branch if `condition` holds, and else of the second. Both may assign variables."""
    if isinstance(condition := scalar(condition), Constant):
        return branches[0 if condition.array else 1]()
    regions, results, changes = [Builder.active().region() for _ in branches], [], []
    for region, branch in zip(regions, branches):
        with region, variables.in_region({}) as changed:
            results.append(branch())
        changes.append(changed)
    names = list(changes[0] | changes[1])
    then, otherwise = (
        region.finish([*(changed.get(name) or variables[name] for name in names), *outputs])
        for region, outputs, changed in zip(regions, results, changes)
    )
    joined = ops.if_else(condition, then=then, otherwise=otherwise)
    for name, value in zip(names, joined):
        variables[name] = value
    # A handle that both branches pass on must stay a constant.
    return [a if a is b else value for a, b, value in zip(*results, joined[len(names) :])]


@converts("WHILE")
def while_loop(node: TfliteNode) -> Sequence[Value]:
    """TensorFlow carries weights round the loop too. Here the body reads them from outside, so they stay constants."""
    test, step = called_subgraphs(node.operation)
    initial, variables = node.values, node.caller.variables
    changing = [position for position, same in enumerate(node.caller.unchanged(step)) if not same]
    types = {position: initial[position].type for position in changing}
    variable_types: dict[str, TensorType] = {}

    def merged(carried: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(changing, carried))
        return [replaced.get(position, value) for position, value in enumerate(initial)]

    def goes_on(values: Sequence[Value]) -> Value:
        condition = checks.single(node.caller.inline(test, values), "the test's list of outputs")
        return scalar(condition)

    starts = goes_on(initial)
    while True:  # Each round that finds a size to vary gives it a name, and carries each variable found to change.
        with Builder.active().region() as builder:
            builder.input("iteration", TensorType(int64, ()))
            entering = {name: builder.input(name, type) for name, type in variable_types.items()}
            with variables.in_region(entering) as changed:
                carried = [builder.input(f"carried{p}", types[p]) for p in changing]
                following = node.caller.inline(step, merged(carried))
                repeats = goes_on(following)
            widened = {p: _widened(initial[p].type, types[p], following[p].type) for p in changing}
            wider_variables = {
                name: _widened(variables[name].type, variable_types.get(name, variables[name].type), value.type)
                for name, value in changed.items()
            }
            if (widened, wider_variables) == (types, variable_types):
                body = builder.finish([repeats, *(changed[n] for n in entering), *(following[p] for p in changing)])
                break
            types, variable_types = widened, wider_variables
    results = ops.loop(None, starts, [*(variables[n] for n in entering), *(initial[p] for p in changing)], body=body)
    for name, value in zip(entering, results):
        variables[name] = value
    return merged(results[len(entering) :])


def _widened(first: TensorType, inside: TensorType, following: TensorType) -> TensorType:
    sizes = zip(first.shape, inside.shape, following.shape, strict=True)
    return TensorType(inside.dtype, (dims.fresh() if start == size != after else size for start, size, after in sizes))
