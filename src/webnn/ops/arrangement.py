"""Composites that copy, cut, repeat or mask a tensor."""

from collections.abc import Sequence
from itertools import accumulate

from webnn.ir import Checker, Dim, Operand, TensorType, Trait, Value, dims, operator, ranks
from webnn.ir.types import ANY
from webnn.ops.axiswise import with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import select, unary
from webnn.ops.movement import expand, reshape, slice_axis
from webnn.ops.sizes import iota

identity = unary("identity", ANY, "Copy the input.", traits=Trait.MOVEMENT)


@operator(input=Operand(ANY, ranks(1)), traits=Trait.MOVEMENT)
def split(check: Checker, input: Value, splits: int | Sequence[Dim], *, axis: int = 0) -> Sequence[TensorType]:
    """Cut along `axis` into a number of equal parts, or into parts of the given sizes."""
    check.axis(axis, input.rank)
    extent = input.shape[axis]
    if isinstance(splits, int):
        check.that(splits > 0, f"splits is {splits}, but must be positive")
        check.multiple(extent, splits, "{} elements do not divide into {} equal parts")
        splits = [extent // splits] * splits
    else:
        check.equal(dims.total(splits), extent, "the parts add up to {}, but the axis has {} elements")
    check.sizes(*splits)
    check.settle(splits=splits)
    return [TensorType(input.dtype, with_size(input.shape, axis, size)) for size in splits]


@operator(input=ANY, traits=Trait.MOVEMENT)
def tile(check: Checker, input: Value, repetitions: Sequence[Dim]) -> TensorType:
    """Repeat the whole input, a number of times along each axis."""
    check.length("repetitions", repetitions, input.rank)
    for count in repetitions:
        check.at_most(0, count, "a repetition must be at least {}, not {}")
    return TensorType(input.dtype, (size * count for size, count in zip(input.shape, repetitions)))


@operator(input=Operand(ANY, ranks(2)), traits=Trait.EXACT)
def triangular(check: Checker, input: Value, *, upper: bool = True, diagonal: int = 0) -> TensorType:
    """Keep one triangle of the last two axes, out to `diagonal` places above the main one, and zero the rest."""
    return input.type


@decomposes(identity)
def _identity(input: Value) -> Value:
    return input


@decomposes(split)
def _split(input: Value, splits: Sequence[Dim], axis: int) -> list[Value]:
    return [slice_axis(input, axis, start, size) for start, size in zip(accumulate([0, *splits]), splits)]


@decomposes(tile)
def _tile(input: Value, repetitions: Sequence[Dim]) -> Value:
    once: list[Dim] = []
    repeated: list[Dim] = []
    for size, count in zip(input.shape, repetitions):
        once += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    tiled = [size * count for size, count in zip(input.shape, repetitions)]
    return reshape(expand(reshape(input, once), repeated), tiled)


@decomposes(triangular)
def _triangular(input: Value, upper: bool, diagonal: int) -> Value:
    *_, rows, columns = input.shape
    column, edge = iota(columns), reshape(iota(rows), [rows, 1]) + diagonal
    return select(column >= edge if upper else column <= edge, input, input.like(0))
