"""Splits, orders and merges the loops of a nest, so that addresses are linear and inner loops are long."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from webnn.compiler.loops.algebra import Loop, atoms_in, replaced, stride_of, typical
from webnn.compiler.loops.expressions import Load, Reduce, Renaming, Row, Store, walk
from webnn.ir import Dim, dims

MOST_SPLITS = 8


def arranged(store: Store, loops: Sequence[Loop]) -> tuple[Store, tuple[Loop, ...], Renaming]:
    """The same nest with better loops, and what carries its expressions over."""
    nodes = walk(store.place, store.value)
    reductions = [node for node in nodes if isinstance(node, Reduce)]
    counters = _Counters([dim for node in nodes for dim in ([node.offset] if isinstance(node, Row) else node.sizes)])
    outer = counters.split(loops)
    if not store.place.lookups:  # A scatter's order decides which duplicate wins.
        # Loops that a reduction does not depend on go inside, so that it is not repeated.
        needs = [dims.names_in(counters.now(dims.named(name)) for name in node.names) for node in reductions]
        place = counters.now(store.place.offset)
        outer.sort(key=lambda loop: (sum(loop.name not in names for names in needs), -_distance(place, loop)))
    outer = counters.merged(outer)
    inner = {}
    for reduction in reductions:
        own = counters.split(reduction.loops)
        offsets = [counters.now(node.offset) for node in walk(reduction.body) if isinstance(node, Load)]
        own.sort(key=lambda loop: -sum(_distance(offset, loop) for offset in offsets))
        inner[reduction] = counters.merged(own)
    renamed = Renaming({}, inner, counters.steps)
    return renamed(store), tuple(outer), renamed


def _distance(offset: Dim, loop: Loop) -> int:
    stride = stride_of(offset, loop.name)
    return 1 if stride is None else abs(typical(stride))


class _Counters:
    """A change of counters in the making."""

    def __init__(self, sizes: Sequence[Dim]) -> None:
        self._sizes = list(dict.fromkeys(sizes))
        self.steps: list[dict[str, Dim]] = []
        """To be taken in turn: a merge holds only for the sums that the splits before it have left."""

    def now(self, dim: Dim) -> Dim:
        return reduce(replaced, self.steps, dim)

    def _replace(self, values: dict[str, Dim]) -> None:
        self._sizes = [replaced(size, values) for size in self._sizes]
        self.steps.append(values)

    def split(self, loops: Sequence[Loop]) -> list[Loop]:
        """Cuts each loop whose counter is divided by a factor of its extent, which makes the division vanish."""
        result = list(loops)
        for _ in range(MOST_SPLITS):
            found = next(((loop, factor) for loop in result if (factor := self._factor(loop)) is not None), None)
            if found is None:
                break
            loop, factor = found
            outer = Loop(dims.counter_name(f"{loop.name}/"), loop.extent // factor, loop.extent // factor)
            inner = Loop(dims.counter_name(f"{loop.name}%"), factor, factor)
            self._replace({loop.name: outer.counter * factor + inner.counter})
            result[result.index(loop) : result.index(loop) + 1] = outer, inner
        return result

    def _factor(self, loop: Loop) -> Dim | None:
        for atom in (atom for size in self._sizes for atom in atoms_in(size) if loop.name in atom.names):
            stride = stride_of(atom.arguments[0], loop.name)
            if atom.kind == "floordiv" and isinstance(stride, int) and stride and loop.extent == loop.most:
                factor = atom.arguments[1] // abs(stride)
                exact = factor * abs(stride) == atom.arguments[1] and loop.extent // factor * factor == loop.extent
                if exact and factor not in (1, loop.extent):
                    return factor
        return None

    def merged(self, loops: Sequence[Loop]) -> list[Loop]:
        """Joins neighbours that every address treats as one longer loop."""
        result = list(loops[:1])
        for inner in loops[1:]:
            outer = result[-1]
            if (
                outer.extent == outer.most
                and inner.extent == inner.most
                and all(map(_chained(outer, inner), self._sizes))
            ):
                extent = outer.extent * inner.extent
                result[-1] = Loop(dims.counter_name(f"{outer.name}*"), extent, extent)
                self._replace({outer.name: 0, inner.name: result[-1].counter})
            else:
                result.append(inner)
        return result


def _chained(outer: Loop, inner: Loop) -> Callable[[Dim], bool]:
    def holds(size: Dim) -> bool:
        step = stride_of(size, inner.name)
        return step is not None and stride_of(size, outer.name) == step * inner.extent

    return holds
