"""Index arithmetic. An index is a tuple of dimensions over loop counters, so moving data is algebra on it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from operator import mul

from webnn.ir import DataType, Dim, Shape, Symbolic, dims
from webnn.ir.dims import Atom
from webnn.ir.types import int32, int64

TYPICAL_SIZE = 64
"""What cost estimates take a named size to be."""


@dataclass(frozen=True, eq=False)
class Loop:
    name: str
    extent: Dim
    """May depend on the counters of enclosing loops."""
    most: Dim
    """A bound on the extent that does not."""

    @property
    def counter(self) -> Symbolic:
        return _counter(self.name, self.most)


_counter = lru_cache(maxsize=1024)(dims.counter)


@lru_cache(maxsize=8192)
def stride_of(dim: Dim, name: str) -> Dim | None:
    """How much `dim` grows with each step of a counter, or None if that varies."""
    stride = {}
    for monomial, coefficient in dims.terms_of(dim).items():
        involved = [atom for atom in monomial if name in atom.names]
        if len(involved) > 1 or any(atom.kind != "name" for atom in involved):
            return None
        if involved:
            stride[tuple(atom for atom in monomial if atom is not involved[0])] = coefficient
    return dims.from_terms(stride)


def atoms_in(dim: Dim) -> Iterator[Atom]:
    """Every function in `dim`, nested ones included."""
    for monomial in dims.terms_of(dim):
        for atom in monomial:
            if atom.kind != "name":
                yield atom
                for argument in atom.arguments:
                    yield from atoms_in(argument)


def replaced(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    relevant = tuple(item for item in values.items() if isinstance(dim, Symbolic) and item[0] in dim.names)
    return _replaced(dim, relevant) if relevant else dim


@lru_cache(maxsize=8192)
def _replaced(dim: Dim, values: tuple[tuple[str, Dim], ...]) -> Dim:
    return dims.substitute(dim, dict(values))


@lru_cache(maxsize=4096)
def typical(dim: Dim) -> int:
    """A guess at a size or a stride. What dividing or subtracting leaves of a name is not taken as small."""

    def factor(atom: Atom) -> int:
        if atom.kind in ("name", "floordiv"):
            return min(max(TYPICAL_SIZE, atom.low), atom.high)
        return (min if atom.kind == "min" else max)(map(typical, atom.arguments))

    guess = sum(c * math.prod(map(factor, monomial)) for monomial, c in dims.terms_of(dim).items())
    return guess if dims.high(dim) <= 1 or guess > 1 else min(TYPICAL_SIZE, dims.high(dim))


def index_type(*sizes: Dim) -> DataType:
    """The narrower type that surely holds `sizes` and every step towards them."""
    parts = [*sizes, *(argument for size in sizes for atom in atoms_in(size) for argument in atom.arguments)]
    return int32 if all(dims.low(part) >= -(2**31) and dims.high(part) < 2**31 for part in parts) else int64


@lru_cache(maxsize=4096)
def broadcast_index(index: Shape, result: Shape, shape: Shape) -> Shape:
    """Where a tensor of `shape`, broadcast to `result`, has the element at `index`."""

    def position(at: Dim, wanted: Dim, size: Dim) -> Dim:
        if size == 1:
            return 0
        return at if size == wanted or dims.differ(size, 1) else at * (dims.minimum(size, 2) // 2)

    skipped = len(result) - len(shape)
    return tuple(map(position, index[skipped:], result[skipped:], shape))


@lru_cache(maxsize=4096)
def reshaped_index(index: Shape, result: Shape, shape: Shape) -> Shape:
    """Where a tensor of `shape`, reshaped to `result`, has the element at `index`."""
    # Runs of axes with equal products are converted apart, which spares most of the divisions.
    result_ends = {size: end for end, size in enumerate(accumulate(result, mul), 1)}
    cuts = {result_ends[size]: end for end, size in enumerate(accumulate(shape, mul), 1) if size in result_ends}
    cuts[len(result)] = len(shape)
    found: list[Dim] = []
    start = 0
    for result_end, end in cuts.items():
        flat = dims.flatten(index[start:result_end], result[start:result_end])
        run = shape[len(found) : end]
        before: Dim = 0
        for size, stride in zip(run, dims.strides(run)):
            through = before if size == 1 else flat // stride
            found.append(through - before * size)
            before = through
        start = result_end
    return tuple(found)
