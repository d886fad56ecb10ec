"""Emits the code of expressions, for a scalar or for a vector of consecutive values of one counter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce
from operator import and_
from typing import Self

from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import KernelEmitter, floor_divide
from webnn.compiler.loops import access
from webnn.compiler.loops.algebra import index_type, stride_of
from webnn.compiler.loops.arithmetic import OPERATIONS
from webnn.compiler.loops.expressions import Apply, Expr, Given, Indexed, Literal, Load, Lookup, Size
from webnn.compiler.loops.vectors import joined, pieces, power_of_two
from webnn.ir import DataType, Dim, dims
from webnn.ir.dims import Atom
from webnn.ir.types import boolean, int64


def evaluate(
    k: KernelEmitter,
    expr: Expr,
    bound: Mapping[str, Index],
    along: str,
    lanes: int,
    mask: Reg | None,
    given: Reg | None = None,
) -> Reg:
    """`expr` for `lanes` consecutive values of the counter `along`. Lanes outside `mask` touch no memory."""
    return Evaluator(k, bound, given).inside(along, bound.get(along, 0), lanes, mask).value(expr).spread(lanes)


def evaluate_together(
    k: KernelEmitter,
    expr: Expr,
    bounds: Sequence[Mapping[str, Index]],
    along: str,
    mask: Reg | None,
    given: Sequence[Reg],
) -> list[Reg]:
    """`evaluate` at several places. They share one long vector, so that their instructions alternate."""
    lanes = given[0].lanes
    places = [Evaluator(k, at, x).inside(along, at[along], lanes, mask) for at, x in zip(bounds, given, strict=True)]
    return pieces(_Together(places).value(expr).spread(lanes * power_of_two(len(places))), lanes)[: len(places)]


class Evaluator:
    """One place in a loop nest. What depends on the counter `along` is a vector, and everything else a scalar."""

    def __init__(self, k: KernelEmitter, bound: Mapping[str, Index], given: Reg | None = None) -> None:
        self.k, self.bound, self.given = k, dict(bound), given
        self.along, self.lanes = "", 1
        self.mask: Reg | None = None
        self.known: dict[Expr, Reg] = {}

    def inside(self, name: str, position: Index, lanes: int = 1, mask: Reg | None = None) -> Self:
        """The place in the body of one more loop."""
        inner = copy(self)
        inner.bound, inner.known = {**self.bound, name: position}, dict(self.known)
        if lanes > 1 or mask is not None:
            inner.along, inner.lanes, inner.mask = name, lanes, mask
        return inner

    def value(self, node: Expr) -> Reg:
        if node not in self.known:
            self.known[node] = self.compute(node)
        return self.known[node]

    def compute(self, node: Expr) -> Reg:
        match node:
            case Literal():
                return self.k.constant(node.value, node.dtype)
            case Given() if self.given is not None:
                return self.given
            case Apply(operation="cast" | "bit_cast"):
                return OPERATIONS[node.operation].emit(self.value(node.arguments[0]), node.dtype)
            case Apply():
                return OPERATIONS[node.operation].emit(*map(self.value, node.arguments))
            case Size():
                return self._integer(node.value, node.dtype, self.names_for(node))
            case Lookup():
                return self._look_up(node)
            case Load():
                return self._load(node)
        raise AssertionError(f"a {type(node).__name__} has no value here")

    # Indices

    def names_for(self, node: Indexed) -> dict[str, Index]:
        found = {lookup.name: self.value(lookup) for lookup in node.lookups}
        return self.bound | {name: x if x.lanes > 1 else x.to(int64) for name, x in found.items()}

    def _varying(self, names: Mapping[str, Index]) -> set[str]:
        vectors = {name for name, value in names.items() if isinstance(value, Reg) and value.lanes > 1}
        return vectors | {self.along} if self.lanes > 1 else vectors

    def _divided(self, dim: Dim, names: Mapping[str, Index]) -> tuple[Dim, Dim]:
        """The terms that all lanes share, and the others."""
        varying = self._varying(names)
        terms = {m: c for m, c in dims.terms_of(dim).items() if any(atom.names & varying for atom in m)}
        return dim - dims.from_terms(terms), dims.from_terms(terms)

    def _integer(self, dim: Dim, dtype: DataType, names: Mapping[str, Index]) -> Reg:
        k = self.k

        def factor(atom: Atom) -> Reg:
            if not atom.names & self._varying(names):
                return k.index(k.size(dims.from_atom(atom), names)).to(dtype)
            if atom.kind == "name":
                first = names[atom.text]
                first = (first if isinstance(first, Reg) else k.index(first)).to(dtype)
                return first + k.vector(range(self.lanes), dtype) if atom.text == self.along else first
            arguments = [self._integer(argument, dtype, names) for argument in atom.arguments]
            if atom.kind != "floordiv":
                return reduce(k.min if atom.kind == "min" else k.max, arguments)
            a, b = arguments
            if all(dims.at_most(0, argument) for argument in atom.arguments):
                return a // atom.arguments[1] if isinstance(atom.arguments[1], int) else OPERATIONS["div"].emit(a, b)
            return floor_divide(a, b)

        shared, varying = self._divided(dim, names)
        start = k.size(shared, names)
        result = start.to(dtype) if isinstance(start, Reg) else k.constant(start, dtype)
        for monomial, coefficient in dims.terms_of(varying).items():
            if monomial:
                result = result + reduce(Reg.__mul__, map(factor, monomial)) * coefficient
        return result

    def _mask_for(self, node: Expr) -> Reg | None:
        return self.mask if self.along in node.names else None

    def _look_up(self, node: Lookup) -> Reg:
        k, index, size = self.k, self.value(node.index), self.k.index(self.k.size(node.size))
        wide = index if index.dtype is node.dtype else index.to(int64)
        limit = size.to(wide.dtype)
        wrapped = k.select(wide < 0, wide + limit, wide) if node.wraps and index.dtype.is_signed else wide
        position = k.max(k.min(wrapped, limit - 1), 0)
        if node.site is not None:
            mask = self._mask_for(node)
            bad = position.ne(wrapped) if mask is None else position.ne(wrapped) & mask
            with k.when(k.any(bad)):
                for lane in k.loop(bad.lanes):
                    with k.when(bad.to(wide.dtype).lane(lane).ne(0)):
                        k.report_bad_index(node.site, wide.lane(lane), size)
        return position.to(node.dtype)

    # Memory

    def pointer(self, node: Load) -> Pointer:
        assert isinstance(node.source, Buffer)
        return self.k.buffer(node.source)

    def _load(self, node: Load) -> Reg:
        k, pointer, names = self.k, access.raw(self.pointer(node)), self.names_for(node)
        guards = [self.value(guard) for guard in node.guards]
        shared, by_lane = [g for g in guards if g.lanes == 1], [g for g in guards if g.lanes > 1]
        if (tail := self._mask_for(node)) is not None:
            by_lane.append(tail)
        mask = reduce(and_, by_lane) if by_lane else None
        if not guards:
            return access.from_raw(self._read(pointer, node.offset, names, mask), node.dtype)
        lanes = self.lanes if self._divided(node.offset, names)[1] != 0 else 1
        result = k.variable(k.constant(0, pointer.dtype, lanes))
        with k.when(reduce(and_, shared, k.constant(1, boolean))):
            # Away from a border every lane is wanted, which is far cheaper where masks, or shuffles of them, are slow.
            contiguous = stride_of(node.offset, self.along) == 1
            simple = k.target.has_mask_registers or (contiguous and k.target.has_masks(node.dtype))
            for partial in k.branches(True if mask is None or simple else k.any(~mask)):
                result.value = self._read(pointer, node.offset, names, mask if partial else None)
        return access.from_raw(result.value, node.dtype)

    def _stride(self, offset: Dim, names: Mapping[str, Index]) -> Dim | None:
        """The distance from each lane's element to the next, if it is regular."""
        if dims.names_in([offset]) & (self._varying(names) - {self.along}):
            return None
        return stride_of(offset, self.along) if self.lanes > 1 else 0

    def _scattered(self, pointer: Pointer, offset: Dim, names: Mapping[str, Index]) -> tuple[Pointer, Reg]:
        shared, varying = self._divided(offset, names)
        return pointer + self.k.size(shared, names), self._integer(varying, index_type(varying), names)

    def _read(self, pointer: Pointer, offset: Dim, names: Mapping[str, Index], mask: Reg | None) -> Reg:
        k, stride = self.k, self._stride(offset, names)
        if stride is None:
            return access.load_scattered(*self._scattered(pointer, offset, names), mask)
        at = pointer + k.size(offset, names)
        if stride == 0:
            return at.load(0, 1, None if mask is None else k.any(mask))
        step = k.size(stride, names)
        if isinstance(step, Reg) and (dims.low(stride), dims.high(stride)) == (0, 1):
            return access.load_or_repeat(at, step, self.lanes, mask)
        return access.load_strided(at, step, self.lanes, mask)

    def store(self, place: Load, value: Reg) -> None:
        k, pointer, names = self.k, access.raw(self.pointer(place)), self.names_for(place)
        value = access.to_raw(value, pointer.dtype).spread(self.lanes)
        conditions = [*map(self.value, place.guards), *([] if self.mask is None else [self.mask])]
        mask = reduce(and_, conditions).spread(self.lanes) if conditions else None
        if (stride := self._stride(place.offset, names)) is not None:
            access.store_strided(pointer + k.size(place.offset, names), value, k.size(stride, names), mask)
            return
        at, offsets = self._scattered(pointer, place.offset, names)
        for lane in range(self.lanes):
            at.store(value.lane(lane), offsets.lane(lane), None if mask is None else mask.lane(lane))


class _Together(Evaluator):
    """Joins the operands of several places end to end. LLVM drops the work on the copies that round up their number."""

    def __init__(self, places: Sequence[Evaluator]) -> None:
        super().__init__(places[0].k, {})
        self.places = places

    def compute(self, node: Expr) -> Reg:
        if isinstance(node, Apply | Literal):
            return super().compute(node)
        parts = [place.value(node).spread(place.lanes) for place in self.places]
        return joined(parts + parts[-1:] * (power_of_two(len(parts)) - len(parts)))
