"""What a tuned kernel is given: its node, the operands, and what to do with each result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from webnn import ops
from webnn.compiler import loops
from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.plan import Plan
from webnn.ir import Array, Constant, Dim, Node, Shape, Value, dims
from webnn.ir.types import bfloat16, float16, float32
from webnn.runtime.memory import CACHE_LINE

COLUMN = dims.counter_name("column")
"""The counter along which every tuned kernel's vectors run."""

FLOATS = (float32, float16, bfloat16)


def unflatten(position: Dim, shape: Shape) -> list[Dim]:
    if not shape:
        return []
    index: list[Dim] = []
    for size in reversed(shape[1:]):
        index.append(position % size)
        position = position // size
    return [position, *reversed(index)]


def typical_extent(size: Dim) -> int:
    """Of a spatial axis, where the model's input is an image of an everyday size."""
    return dims.evaluate(size, dict.fromkeys(dims.names_in([size]), 320))


def known_array(value: Value, steps: int = 8) -> Array | None:
    """The data of a constant, seen through the widening and movement that folding leaves on large ones."""
    if isinstance(value, Constant):
        return value.array
    node = value.made_by(ops.cast, ops.transpose, ops.reshape)
    if node is None or not steps or (array := known_array(node["input"], steps - 1)) is None:
        return None
    if node.operator is ops.cast:
        return array if value.dtype is float32 and node["input"].dtype in FLOATS else None
    return array.transpose(node["permutation"]) if node.operator is ops.transpose else array.reshape(node["new_shape"])


class Stacked(NamedTuple):
    """Constant weights that a run picks from a stack, as it does one expert's from a mixture."""

    stack: Array
    position: Dim


def known_stack(value: Value, steps: int = 8) -> Stacked | None:
    """`known_array`, also for one slice of a constant's first axis. A plain constant is a stack of one."""
    if (array := known_array(value)) is not None:
        return Stacked(array[None], 0)
    node = value.made_by(ops.cast, ops.transpose, ops.reshape, ops.slice)
    if node is None or not steps or dims.names_in(value.shape):
        return None
    source = node["input"]
    if node.operator is ops.slice:
        is_one_member = node["sizes"] == (1, *source.shape[1:]) == value.shape and set(node["starts"][1:]) <= {0}
        array = known_array(source) if is_one_member else None
        return None if array is None else Stacked(array[:, None], node["starts"][0])
    if (inner := known_stack(source, steps - 1)) is None:
        return None
    if node.operator is ops.cast:
        return inner if value.dtype is float32 and source.dtype in FLOATS else None
    if node.operator is ops.transpose:
        return Stacked(inner.stack.transpose(0, *(axis + 1 for axis in node["permutation"])), inner.position)
    return Stacked(inner.stack.reshape(len(inner.stack), *node["new_shape"]), inner.position)


class Results(NamedTuple):
    """Evenly spaced vectors of sums that await the epilogue."""

    first: Pointer
    stride: int
    lanes: int

    def load(self, number: Index) -> Reg:
        return self.first.load(number * self.stride, self.lanes)


@dataclass(frozen=True)
class Epilogue:
    """The element-wise nodes after a tuned kernel, and the place of their result."""

    expression: loops.Expr
    buffer: Buffer
    offset: Dim

    @property
    def weight(self) -> int:
        return loops.weight(self.expression)

    @property
    def is_heavy(self) -> bool:
        """Whether it is too long to be worth repeating in unrolled code."""
        return self.weight >= 12

    def claim(self, k: KernelEmitter, bound: Mapping[str, Index], columns: int) -> None:
        """Fetches the cache lines that some results of a row will go to, while those are being computed."""
        for column in range(0, columns, CACHE_LINE // self.buffer.dtype.itemsize):
            (k.buffer(self.buffer) + k.size(self.offset, bound)).prefetch(column, to_write=True)

    def finish(self, k: KernelEmitter, bound: Mapping[str, Index], result: Reg, mask: Reg | None = None) -> None:
        self._store(k, bound, loops.evaluate(k, self.expression, bound, COLUMN, result.lanes, mask, result), mask)

    def finish_along(
        self,
        k: KernelEmitter,
        first: Mapping[str, Index],
        counter: str,
        count: Index,
        most: int,
        results: Results,
        mask: Reg | None,
    ) -> None:
        """Finishes a vector at each of `count` values of `counter`, which is at least 1 and at most `most`.

        A function is a long chain of instructions that wait for each other, so several vectors take it at once.
        """
        at_once = dims.ceildiv(most, dims.ceildiv(most, k.target.tuning.vectors_at_once))
        for start in k.loop(0, count, at_once):
            numbers = [start, *(k.min(start + number, count - 1) for number in range(1, at_once))]
            bounds = [{**first, counter: first[counter] + number} for number in numbers]
            values = loops.evaluate_together(k, self.expression, bounds, COLUMN, mask, list(map(results.load, numbers)))
            for bound, value in zip(bounds, values):
                self._store(k, bound, value, mask)

    def _store(self, k: KernelEmitter, bound: Mapping[str, Index], value: Reg, mask: Reg | None) -> None:
        k.buffer(self.buffer).store(value.to(self.buffer.dtype), k.size(self.offset, bound), mask)


@dataclass
class Site:
    plan: Plan
    fuser: loops.Fuser
    node: Node
    result: Value
    """The node's output after its epilogue."""
    copies: dict[tuple[Value, Hashable], Buffer]
    """Rearranged operands, which later sites in the same region may use too."""
    place: Callable[[], View] | None
    """Where the result must go, if that is not the tuned kernel's choice."""
    stored: View | None = None

    def destination(self, order: Sequence[int] | None = None) -> View:
        """Row-major, or preferably with the axes in `order`."""
        if self.stored is None:
            self.stored = self.place() if self.place else self._room(self.result, order or range(self.result.rank))
        return self.stored

    def _room(self, value: Value, order: Sequence[int]) -> View:
        return permuted_view(self.plan.allocate(value.dtype, value.type.size), value.shape, order)

    def epilogue(self, row: Dim, column: Dim) -> Epilogue:
        """For the node's output, taken as a matrix whose columns are its last axis."""
        expression = self.fuser.expression(self.result, [*unflatten(row, self.result.shape[:-1]), column])
        view = self.destination()
        return Epilogue(expression, view.buffer, view.offset + row * self.result.shape[-1] + column)

    def rows(self, value: Value) -> View:
        """`value` in memory, with its last axis contiguous."""
        view = self.fuser.view(value)
        return view if view.strides[-1] == 1 or value.shape[-1] == 1 else self.fuser.dense(value)

    def transposed(self, value: Value, order: Sequence[int]) -> Buffer:
        """A copy of `value` with its axes in this order."""
        if (key := (value, tuple(order))) not in self.copies:
            if (array := known_array(value)) is not None:
                self.copies[key] = self.plan.constant(array.astype(value.dtype.numpy, copy=False).transpose(order))
            else:
                self.fuser.write(value, view := self._room(value, order))
                self.copies[key] = view.buffer
        return self.copies[key]


def permuted_view(buffer: Buffer, shape: Shape, order: Sequence[int]) -> View:
    strides = dims.strides(tuple(shape[axis] for axis in order))
    return View(buffer, shape, tuple(strides[order.index(axis)] for axis in range(len(shape))))


def broadcast_view(view: View, shape: Shape) -> View:
    aligned = zip(view.shape, view.strides, shape[len(shape) - len(view.shape) :])
    strides = [stride if size == full else stride * dims.minimum(size - 1, 1) for size, stride, full in aligned]
    return View(view.buffer, shape, (0,) * (len(shape) - len(strides)) + tuple(strides), view.offset)


def element(k: KernelEmitter, view: View, *index: Index) -> Pointer:
    at = k.buffer(view.buffer) + k.size(view.offset)
    for position, stride in zip(index, view.strides):
        at = at + position * k.size(stride) if stride != 0 else at
    return at
