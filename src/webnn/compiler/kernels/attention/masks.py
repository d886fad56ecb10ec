"""A mask as a formula for its entries. One that is cheap to compute, such as a causal one, never reaches memory."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler import loops
from webnn.compiler.buffers import View
from webnn.compiler.dsl import Index, Reg
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.site import Site, broadcast_view, permuted_view
from webnn.compiler.loops.algebra import broadcast_index
from webnn.compiler.loops.expressions import Load
from webnn.ir import Shape, Value, dims

_BATCH, _HEAD, QUERY, KEY = _COUNTERS = tuple(map(dims.counter_name, ("batch", "head", "query", "key")))
_HEAVIEST = 32  # Each head of each layer computes the mask again.


@dataclass(frozen=True)
class Mask:
    entry: loops.Expr

    @property
    def varies_by_query(self) -> bool:
        return QUERY in self.entry.names

    def read(self, k: KernelEmitter, place: tuple[Index, ...], along: str = KEY, valid: Reg | None = None) -> Reg:
        """The entry of a batch entry, head, query and key. With `valid`, a vector of them that runs `along` an axis."""
        lanes = 1 if valid is None else valid.lanes
        return loops.evaluate(k, self.entry, dict(zip(_COUNTERS, place, strict=True)), along, lanes, valid)


def masks_of(site: Site, scores: Shape, along: str) -> tuple[Mask | None, Mask | None]:
    """The node's `mask` and `replaced`, for a kernel whose vectors run `along` queries or keys."""
    index = tuple(dims.counter(name, size) for name, size in zip(_COUNTERS, scores))

    def in_memory(value: Value) -> View:
        view = site.fuser.view(value)
        if along == KEY or value.rank < 2 or value.shape[-2] == 1 or view.strides[-2] in (0, 1):
            return view
        order = [*range(value.rank - 2), value.rank - 1, value.rank - 2]
        return permuted_view(site.transposed(value, order), value.shape, order)

    def mask(value: Value) -> Mask:
        formula = site.fuser.recomputed(value, broadcast_index(index, scores, value.shape), in_memory)
        if formula is not None and loops.weight(formula) <= _HEAVIEST:
            return Mask(formula)
        view = broadcast_view(in_memory(value), scores)
        return Mask(Load(value.dtype, (), view.buffer, view.at(index)))

    values = site.node["mask"], site.node["replaced"]
    found = {value: mask(value) for value in values if value}
    return found.get(values[0]), found.get(values[1])
