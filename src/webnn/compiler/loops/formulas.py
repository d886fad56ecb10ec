"""One element of each operator that can be fused, in terms of elements of its operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import webnn.compiler.operators  # noqa: F401  (Its element-wise operators need formulas too.)
from webnn import ops
from webnn.compiler.loops.algebra import Loop, broadcast_index, index_type, reshaped_index
from webnn.compiler.loops.arithmetic import OPERATIONS, identity
from webnn.compiler.loops.expressions import Expr, computed_as
from webnn.compiler.loops.tracing import FORMULAS, Formula, Tracer
from webnn.ir import OPERATORS, Constant, Dim, Node, Operator, Shape, Trait, Value, dims, operators_with
from webnn.ir.types import int32, int64
from webnn.ops.axiswise import with_size
from webnn.ops.windows import join_layout, split_layout

REDUCERS = {ops.reduce_sum: "add", ops.reduce_product: "mul", ops.reduce_max: "max", ops.reduce_min: "min"}


def formula(*operators: Operator[..., Any]) -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(operators, function))
        return function

    return register


# Element-wise


def _operands(t: Tracer, node: Node, index: Shape) -> list[Expr]:
    found: dict[Value, Expr] = {}
    # Deepest first: a row's statistics come before the row itself, which can then be read back from scratch memory.
    for value in sorted(node.operands, key=lambda value: -t.sources.depths.get(value, 0)):
        if isinstance(value, Constant) and value.array.size == 1 and node.operator in (ops.max, ops.min):
            found[value] = t.literal(value.array.item(), computed_as(value.dtype))
        else:
            found[value] = t.at(value, broadcast_index(index, node.output.shape, value.shape))
    return [found[value] for value in node.operands]


@formula(*(OPERATORS[name] for name in OPERATIONS if name in OPERATORS))
def _apply(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.apply(node.operator.name, *_operands(t, node, index))


@formula(ops.compare)
def _compare(t: Tracer, node: Node, index: Shape) -> Expr:
    a, b = _operands(t, node, index)
    return t.compare(a, node["relation"], b)


@formula(ops.cast)
def _cast(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.cast(t.at(node["input"], index), node["data_type"])


@formula(ops.bit_cast)
def _bit_cast(t: Tracer, node: Node, index: Shape) -> Expr:
    stored = t.cast(t.at(node["input"], index), node["input"].dtype)
    return t.cast(t.apply("bit_cast", stored, dtype=node["data_type"]), computed_as(node["data_type"]))


# Movement


@formula(ops.reshape)
def _reshape(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.at(node["input"], reshaped_index(index, node.output.shape, node["input"].shape))


@formula(ops.transpose)
def _transpose(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.at(node["input"], [index[node["permutation"].index(axis)] for axis in range(len(index))])


@formula(ops.expand)
def _expand(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.at(node["input"], broadcast_index(index, node.output.shape, node["input"].shape))


@formula(ops.slice)
def _slice(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.at(node["input"], [start + at * step for start, at, step in zip(node["starts"], index, node["strides"])])


@formula(ops.reverse)
def _reverse(t: Tracer, node: Node, index: Shape) -> Expr:
    shape = node.output.shape
    return t.at(node["input"], [shape[axis] - 1 - at if axis in node["axes"] else at for axis, at in enumerate(index)])


@formula(ops.pad)
def _pad(t: Tracer, node: Node, index: Shape) -> Expr:
    input: Value = node["input"]
    inner = [at - before for at, before in zip(index, node["beginning_padding"])]
    padded = [axis for axis, size in enumerate(input.shape) if size != node.output.shape[axis]]
    if node["mode"] == "constant":
        inside = []
        for axis in padded:
            # Short axes that follow, such as colours, join the condition, so that their loops can merge with this one.
            joins = axis == padded[-1] and dims.high(dims.product(input.shape[axis + 1 :])) <= 4
            run = input.shape[axis:] if joins else input.shape[axis : axis + 1]
            inside += t.within(dims.flatten(inner[axis : axis + len(run)], run), dims.product(run))
        with t.guarded(inside):
            return t.provided(inside, t.at(input, inner), node["value"])
    for axis in padded:
        at, last = inner[axis], input.shape[axis] - 1
        if node["mode"] == "edge":
            inner[axis] = dims.minimum(dims.maximum(at, 0), last)
        else:
            inner[axis] = dims.minimum(dims.maximum(at, -at), 2 * last - at)
    return t.at(input, inner)


@formula(ops.iota)
def _iota(t: Tracer, node: Node, index: Shape) -> Expr:
    return t.size(index[0], int64)


@formula(ops.dimensions)
def _dimensions(t: Tracer, node: Node, index: Shape) -> Expr:
    values, flat = node["values"], dims.flatten(index, node["shape"])

    def choice(start: int, stop: int) -> Expr:
        if stop - start == 1:
            return t.size(values[start], int64)
        middle = (start + stop) // 2
        return t.apply(
            "select", t.compare(t.size(flat, int32), "<", middle), choice(start, middle), choice(middle, stop)
        )

    return choice(flat, flat + 1) if isinstance(flat, int) and 0 <= flat < len(values) else choice(0, len(values))


# Indices


def addressed(t: Tracer, node: Node, index: Shape) -> tuple[Shape, list[Expr]]:
    """The element of `input` that a gather reads, or a scatter writes, for `index`; and the conditions for it."""
    shape, indices = node["input"].shape, node["indices"]
    if "axis" not in node.arguments:
        leading, rest = index[: indices.rank - 1], index[indices.rank - 1 :]
        found = [t.look_up(node, t.at(indices, (*leading, axis)), shape[axis]) for axis in range(indices.shape[-1])]
        return (*(position for position, _ in found), *rest), [c for _, conditions in found for c in conditions]
    axis = node["axis"]
    if node.operator is ops.gather:
        position, conditions = t.look_up(node, t.at(indices, index[axis : axis + indices.rank]), shape[axis])
        return (*index[:axis], position, *index[axis + indices.rank :]), conditions
    position, conditions = t.look_up(node, t.at(indices, index), shape[axis])
    return with_size(index, axis, position), conditions


@formula(*operators_with(Trait.GATHER))
def _gather(t: Tracer, node: Node, index: Shape) -> Expr:
    place, conditions = addressed(t, node, index)
    result = t.provided(conditions, t.at(node["input"], place), 0)
    for lookup in t.lookups_in(*place):
        if lookup.site and lookup.name not in result.names:  # Every position gives the same, yet one may be an error.
            result = t.apply("first", result, lookup, dtype=result.dtype)
    return result


# Reductions


def reduced_elements(
    t: Tracer, node: Node, shape: Shape, axes: Sequence[int], index: Shape
) -> tuple[list[Loop], Shape]:
    """Loops over `axes`, and the elements of a tensor of `shape` that they visit for the result at `index`."""
    loops, inner = t.loops([shape[axis] for axis in axes])
    outer = iter(at for axis, at in enumerate(index) if not (node["keep_dimensions"] and axis in axes))
    return loops, tuple(inner[axes.index(axis)] if axis in axes else next(outer) for axis in range(len(shape)))


@formula(*REDUCERS)
def _reduce(t: Tracer, node: Node, index: Shape) -> Expr:
    loops, inner = reduced_elements(t, node, node["input"].shape, node["axes"], index)
    return t.reduce(REDUCERS[node.operator], loops, t.at(node["input"], inner))


@formula(ops.arg_max, ops.arg_min)
def _position(t: Tracer, node: Node, index: Shape) -> Expr:
    """Two plain reductions vectorise better than one that carries a pair."""
    input, axis = node["input"], node["axis"]
    loops, inner = reduced_elements(t, node, input.shape, [axis], index)
    extreme = t.reduce("max" if node.operator is ops.arg_max else "min", loops, t.at(input, inner))
    loops, inner = reduced_elements(t, node, input.shape, [axis], index)
    x = t.at(input, inner)
    found = t.compare(x, "==", extreme)
    if x.dtype.is_float:
        found = t.apply("bitwise_or", found, t.compare(x, "!=", x))
    dtype = index_type(input.shape[axis])
    candidate = t.provided([found], t.size(inner[axis], dtype), identity("min", dtype))
    return t.cast(t.reduce("min", loops, candidate), node.output.dtype)


@formula(ops.matmul)
def _matmul(t: Tracer, node: Node, index: Shape) -> Expr:
    a, b = node.operands
    loops, (inner,) = t.loops(a.shape[-1:])
    batch_a, batch_b = (broadcast_index(index[:-2], node.output.shape[:-2], x.shape[:-2]) for x in (a, b))
    product = t.apply("mul", t.at(a, (*batch_a, index[-2], inner)), t.at(b, (*batch_b, inner, index[-1])))
    return t.reduce("add", loops, product)


class _Window:
    """The taps of a window that fall on the input, or all of them `with_padding`, for one element of the result."""

    def __init__(self, t: Tracer, node: Node, window: Shape, at: Shape, with_padding: bool = False) -> None:
        self.loops: list[Loop] = []
        self.taps: list[Dim] = []
        self.positions: list[Dim] = []
        self.counts: list[Dim] = []
        self.conditions: list[Expr] = []
        spatial = split_layout(node["input"].shape, node["channels_last"])[2]
        geometry = zip(at, spatial, window, node["strides"], node["dilations"], node["padding"])
        for axis, (output, size, taps, stride, dilation, (before, after)) in enumerate(geometry):
            origin = output * stride - before
            first = dims.maximum(dims.ceildiv(-origin, dilation), 0) if before != 0 else 0
            stop = dims.minimum(dims.ceildiv(size - origin, dilation), taps) if after != 0 else taps
            count = dims.maximum(stop - first, 0)
            # Vectors run along the last axis, and their lanes cannot loop for different lengths.
            guarded = count != taps and (with_padding or (axis == len(spatial) - 1 and not node["channels_last"]))
            tap: Dim = 0
            if taps != 1 or (count != 1 and not guarded):
                self.loops.append(t.loop(taps if guarded else count, taps))
                tap = self.loops[-1].counter + (0 if guarded else first)
            self.taps.append(tap)
            self.positions.append(origin + tap * dilation)
            self.counts.append(count)
            self.conditions += t.within(self.positions[-1], size) if guarded else []


@formula(ops.pool)
def _pool(t: Tracer, node: Node, index: Shape) -> Expr:
    batch, channel, at = split_layout(index, node["channels_last"])
    window = _Window(t, node, node["window"], at)
    with t.guarded(window.conditions):
        x = t.at(node["input"], join_layout(batch, channel, window.positions, node["channels_last"]))
    operation = "max" if node["kind"] == "max" else "add"
    result = t.reduce(operation, window.loops, t.provided(window.conditions, x, identity(operation, x.dtype)))
    if node["kind"] == "max":
        doubtful = [count for count in window.counts if not dims.at_most(1, count)]
        return t.provided([t.compare(0, "<", t.size(count, index_type(count))) for count in doubtful], result, 0)
    if node["kind"] == "sum":
        return result
    return t.apply("div", result, t.size(dims.product(dims.maximum(count, 1) for count in window.counts), x.dtype))


@formula(ops.convolution)
def _convolution(t: Tracer, node: Node, index: Shape) -> Expr:
    batch, feature, at = split_layout(index, node["channels_last"])
    features, group_channels, *taps = node["filter"].shape
    # Padding times a weight that is not finite is NaN.
    filter = node["filter"]
    is_finite = not filter.dtype.is_float or (isinstance(filter, Constant) and np.isfinite(filter.array).all())
    window = _Window(t, node, tuple(taps), at, with_padding=not is_finite)
    loops, (inner,) = t.loops([group_channels])
    channel = feature // (features // node["groups"]) * group_channels + inner
    with t.guarded(window.conditions):
        x = t.at(node["input"], join_layout(batch, channel, window.positions, node["channels_last"]))
    product = t.apply("mul", t.provided(window.conditions, x, 0), t.at(filter, (feature, inner, *window.taps)))
    total = t.reduce("add", [*loops, *window.loops], product)
    return total if node["bias"] is None else t.apply("add", total, t.at(node["bias"], [feature]))
