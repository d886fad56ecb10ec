"""Decides which values of a graph reach memory. The rest stay lazy, and become part of the kernels that read them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from webnn import ops
from webnn.compiler.buffers import Buffer, View
from webnn.compiler.loops.algebra import Loop, replaced, stride_of
from webnn.compiler.loops.arithmetic import OPERATIONS
from webnn.compiler.loops.arrangement import arranged
from webnn.compiler.loops.expressions import Expr, Load, Reduce, Store, walk
from webnn.compiler.loops.nest import Nest
from webnn.compiler.loops.tracing import Sources, TooLarge, Tracer, can_fail
from webnn.compiler.plan import Plan
from webnn.ir import Constant, Dim, Graph, Node, Output, Trait, Value, dims, operators_with

MOST_DEPTH = 32
"""The longest chain of lazy values, which bounds both the size of a kernel and Python's recursion."""
MOST_RENUMBERINGS = 6
"""The most reshapes and pads in such a chain, since each may double the formula for an index. A window counts as 3."""

_VIEWS = operators_with(Trait.VIEW)
_RECOMPUTABLE = (*_VIEWS, *operators_with(Trait.ELEMENTWISE), ops.pad)
_SELECTIVE = (ops.slice, ops.pad, ops.pool, ops.convolution, ops.gather, ops.gather_elements, ops.gather_nd)
"""These read only some elements of their input, or some that are not there."""

Statement = Callable[[Tracer], tuple[Store, Sequence[Loop]]]


class Fuser:
    def __init__(self, plan: Plan, graph: Graph, constant: Callable[[Constant], View] | None = None) -> None:
        self.plan, self.graph = plan, graph
        self._sources = Sources(constant or cache(partial(_constant_view, plan)))
        self._stored, self._depths = self._sources.stored, self._sources.depths
        self._places: dict[Value, Callable[[], View]] = {}
        self._inline: set[Value] = set()
        self._renumberings: dict[Value, int] = {}
        self._checking: set[Value] = set()
        """Lazy values with an index that may be an error. Each of their elements must be computed."""

    def region(self, graph: Graph) -> Fuser:
        return Fuser(self.plan, graph, self._sources.constant)

    def bind(self, value: Value, view: View) -> None:
        self._stored[value] = view
        self._depths.pop(value, None)
        self._renumberings.pop(value, None)
        self._checking.discard(value)

    def bind_given(self, value: Value) -> None:
        """`value` is a tuned kernel's accumulator."""
        self._sources.given.add(value)

    def place(self, value: Value, allocate: Callable[[], View]) -> None:
        """If `value` ever reaches memory, it does so in the row-major view that `allocate` gives."""
        self._places[value] = allocate = cache(allocate)
        while (node := value.made_by(ops.reshape)) and node["input"].type.size == value.type.size:
            value = node["input"]
            self._places.setdefault(value, partial(_reshaped, allocate, value))

    def destination(self, value: Value) -> View:
        """Row-major memory for a value that is about to be computed. Call it once, then `bind` the value."""
        if value in self._places:
            return self._places[value]()
        return self.plan.allocate(value.dtype, value.type.size).view(value.shape)

    def defer(self, node: Node, inline: bool = False) -> None:
        """Leaves the result lazy. With `inline`, it is only ever part of an `expression`."""
        for operand in node.operands:
            too_tangled = _renumberings(node) and self._renumberings.get(operand, 0) >= MOST_RENUMBERINGS
            too_deep = (too_tangled or self._depths.get(operand, 0) >= MOST_DEPTH) and operand not in self._inline
            if too_deep or (operand in self._checking and node.operator in _SELECTIVE):
                self.view(operand)
        self._depths[node.output] = 1 + max((self._depths.get(operand, 0) for operand in node.operands), default=0)
        before = max((self._renumberings.get(operand, 0) for operand in node.operands), default=0)
        self._renumberings[node.output] = before + _renumberings(node)
        if can_fail(node) or self._checking.intersection(node.operands):
            self._checking.add(node.output)
        if inline:
            self._inline.add(node.output)

    def view(self, value: Value) -> View:
        """`value` in memory with any strides. Rearranging what is already there costs nothing."""
        if value not in self._stored:
            if isinstance(value, Constant):
                return self._sources.constant(value)
            assert isinstance(value, Output), f"{value} is not bound"
            if value.made_by(ops.expand):
                self.view(value.node["input"])
            self._store_shared(value.node.operands)
            self.bind(value, self._existing_view(value) or self._computed(value, partial(self.destination, value)))
        return self._stored[value]

    def dense(self, value: Value) -> View:
        """`value` in memory in row-major order."""
        if value in self._depths and not value.made_by(ops.expand):
            self.view(value)
        if value in self._depths or not self.view(value).is_row_major:
            self.bind(value, self._computed(value, partial(self.destination, value)))
        return self.view(value)

    def write(self, value: Value, view: View) -> None:
        if value in self._depths and (self.graph.uses[value] > 1 or value in self._places):
            self.view(value)
        held = self._stored.get(value)
        if held is None or held.buffer is not view.buffer:
            self._computed(value, lambda: view)

    def expression(self, value: Value, index: Sequence[Dim]) -> Expr:
        """For `evaluate`. Whatever needs loops of its own, or would be repeated, reaches memory first."""

        def unfit(node: Node) -> bool:
            elementwise = node.operator.name in OPERATIONS or node.operator is ops.compare
            return not elementwise or node.output.type.size != value.type.size

        self._store_shared([value] * max(self.graph.uses[value], 1), unfit)
        while True:
            try:
                return Tracer(self._sources).at(value, index)
            except TooLarge:
                self._store_deepest([value])

    def recomputed(self, value: Value, index: Sequence[Dim], constant: Callable[[Value], View]) -> Expr | None:
        """Like `expression`, for matrices that are made of vectors and constants, however many kernels read them.

        Only those vectors reach memory. `constant` says where a constant matrix lies.
        """
        matrices: dict[Value, None] = {}
        vectors: list[Value] = []
        pending = [value]
        while pending:
            if (part := pending.pop()).rank < 2 or 1 in part.shape[-2:]:
                vectors.append(part)
            elif isinstance(part, Output) and part in self._depths and part.node.operator in _RECOMPUTABLE:
                pending += () if part in matrices else part.node.operands
                matrices[part] = None
            elif isinstance(part, Constant):
                matrices[part] = None
            else:
                return None
        if value not in matrices or value not in self._depths:
            return None
        outer, self._inline = self._inline, {*self._inline, *matrices}  # A vector may in turn reduce a matrix.
        for vector in vectors:
            if not all(_is_free(each.node) for each in self._lazy_among([vector])):
                self.view(vector)
        self._inline = outer
        constants: dict[Value, View] = {part: constant(part) for part in matrices if isinstance(part, Constant)}
        try:
            return Tracer(replace(self._sources, stored={**self._stored, **constants})).at(value, index)
        except TooLarge:
            return None

    def launch(self, operands: Sequence[Value], statement: Statement, result: Value | None = None) -> None:
        """Runs a loop nest that reads `operands`, and perhaps computes the lazy value `result` from them."""
        self._store_shared(operands)
        while True:
            tracer = Tracer(self._sources)
            try:
                store, loops, renamed = arranged(*statement(tracer))
            except TooLarge:
                self._store_deepest(operands)
                continue
            kernel = Nest(store, loops, self.plan.target)
            copies: dict[Value, set[Expr]] = {}
            for (value, *_), element in tracer.elements.items():
                copies.setdefault(value, set()).add(renamed(element))
            inner = [value for value in copies if value is not result and value not in self._inline]
            if repeated := [value for value in inner if _may_disagree(copies[value])]:
                self.view(min(repeated, key=self._depths.__getitem__))
                continue
            better_apart = [value for value in inner if kernel.schedule.wastes(copies[value], value.type.size)]
            if not better_apart:
                nodes = [value.node for value in copies if isinstance(value, Output)]
                self.plan.launch(kernel, tuple(nodes) if result in copies else ())
                return
            self.view(max(better_apart, key=self._depths.__getitem__))

    def _computed(self, value: Value, destination: Callable[[], View]) -> View:
        destination = cache(destination)  # Asked for late, so that it need not coexist with earlier temporaries.

        def statement(t: Tracer) -> tuple[Store, Sequence[Loop]]:
            loops, index = t.loops(value.shape)
            return Store(t.load(destination(), index), t.cast(t.at(value, index), value.dtype)), loops

        if 0 not in value.shape:
            self.launch(
                value.node.operands if isinstance(value, Output) and value in self._depths else (), statement, value
            )
        return destination()

    def _existing_view(self, value: Value) -> View | None:
        """The view that `value` is, if it only rearranges memory in even steps."""
        source = value
        while source in self._depths:
            if not (node := source.made_by(*_VIEWS, ops.gather)):
                return None
            source = node["input"]
        tracer = Tracer(self._sources)
        loops, index = tracer.loops(value.shape)
        try:
            load = tracer.cast(tracer.at(value, index), value.dtype)
        except TooLarge:
            return None
        if not isinstance(load, Load) or not isinstance(load.source, Buffer) or load.operands:
            return None
        names = dims.names_in(index)
        strides = [stride_of(load.offset, name) if (name := dims.name_of(at)) else 0 for at in index]
        even = [stride for stride in strides if stride is not None and not dims.names_in([stride]) & names]
        if len(even) < len(strides):
            return None
        return View(load.source, value.shape, tuple(even), replaced(load.offset, {loop.name: 0 for loop in loops}))

    def _lazy_among(self, values: Sequence[Value]) -> list[Output]:
        """The lazy values that `values` are or need, each before its operands."""
        found: dict[Output, None] = {}
        pending = list(values)
        while pending:
            if isinstance(value := pending.pop(), Output) and value in self._depths and value not in found:
                found[value] = None
                pending += value.node.operands
        return sorted(found, key=lambda value: -self._depths[value])

    def _store_shared(self, operands: Sequence[Value], unfit: Callable[[Node], bool] = lambda node: False) -> None:
        """Stores what a kernel that reads `operands` would compute, and another kernel needs too."""
        reads, needed_elsewhere, chosen = Counter(operands), set[Value](), []
        for value in self._lazy_among(operands):
            if not reads[value]:
                continue
            if value not in self._inline and (value in needed_elsewhere or self.graph.uses[value] > reads[value]):
                needed_elsewhere.update([value, *value.node.operands])
            if value in self._inline or _is_free(value.node) or not (value in needed_elsewhere or unfit(value.node)):
                reads.update(value.node.operands)
            else:
                chosen.append(value)
        for value in reversed(chosen):
            self.view(value)

    def _store_deepest(self, operands: Sequence[Value]) -> None:
        self.view(next(value for value in self._lazy_among(operands) if value not in self._inline))


def _renumberings(node: Node) -> int:
    if node.operator is not ops.reshape:
        return 3 if node.operator in (ops.pool, ops.convolution) else node.operator is ops.pad
    return [size for size in node["input"].shape if size != 1] != [size for size in node.output.shape if size != 1]


def _may_disagree(copies: set[Expr]) -> bool:
    """Whether the copies take a sum or a product again, and so perhaps in another order."""
    if len(copies) < 2:
        return False
    totals = [{node for node in walk(copy) if isinstance(node, Reduce) and node.rounds} for copy in copies]
    return any(each != totals[0] for each in totals)


def _is_free(node: Node) -> bool:
    """Whether computing it again costs no more than reading it."""
    widens = node.operator is ops.cast and node.output.dtype.itemsize >= node["input"].dtype.itemsize
    return widens or node.operator in (*_VIEWS, ops.iota, ops.dimensions)


def _reshaped(allocate: Callable[[], View], value: Value) -> View:
    view = allocate()
    return View(view.buffer, value.shape, dims.strides(value.shape), view.offset)


def _constant_view(plan: Plan, constant: Constant) -> View:
    array = constant.array
    distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    strides = (0 if size == 1 else stride for size, stride in zip(distinct.shape, dims.strides(distinct.shape)))
    return View(plan.constant(distinct), constant.shape, tuple(strides))
