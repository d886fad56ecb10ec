"""The index pass: closes the difference between each gather's or scatter's rule and what a back end does natively."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from webnn import ops
from webnn.errors import BadIndexError
from webnn.ir import Array, Builder, Constant, DataType, Dim, Graph, Node, Shape, Value, checkpoint, copy, dims
from webnn.ir.types import int32
from webnn.ops.indexing import IndexRule
from webnn.passes.abilities import INDEX_OPERATORS, Abilities, Indexing
from webnn.passes.bounds import Bounds, Interval
from webnn.passes.status import StatusReplay
from webnn.reference.indexing import BadIndex, resolve_indices


@dataclass(frozen=True)
class Guarded:
    """A graph whose gathers and scatters need no more than the back end's own. All of them say `IndexRule.VALID`."""

    graph: Graph
    checks: Sequence[str]
    """If there are any, the graph's last output is a status, int32[1]. A status of k > 0 means `checks[k - 1]`."""

    @property
    def results(self) -> dict[str, Value]:
        """The outputs other than the status."""
        outputs = list(self.graph.outputs.items())
        return dict(outputs[:-1] if self.checks else outputs)


def guard_indices(
    graph: Graph, abilities: Abilities, bounds: Bounds | None = None, checked_names: frozenset[str] = frozenset()
) -> Guarded:
    """The caller has checked the conditions on `checked_names`, and may know `bounds` for the graph's inputs."""
    replay = _GuardingReplay(abilities, bounds or Bounds(), checked_names)
    return Guarded(checkpoint(replay.with_status(graph), "indices"), replay.checks)


def narrowed(positions: Array, types: Sequence[DataType]) -> Array | None:
    """`positions` in the first of `types` that holds them all, if there is one."""
    extent = Bounds()(Constant(positions))
    return next((positions.astype(dtype.numpy) for dtype in types if extent.fits(dtype)), None)


def saturated(indices: Value, dtype: DataType) -> Value:
    """`indices` in a narrower type. One that it cannot hold stays outside every axis that it can span."""
    lowest, highest = dtype.limits
    return ops.cast(ops.clamp(indices, min_value=lowest, max_value=highest), dtype)


def index_refusal(node: Node, native: Indexing) -> str | None:
    """Why no guard can make the back end run this gather or scatter."""
    sizes = [size for size in ops.indexed_sizes(node) if isinstance(size, int)]
    if 0 in sizes:
        return "it indexes an empty axis"
    if node["rule"] is IndexRule.ZEROS and "updates" in node.arguments:
        return "it drops the updates whose indices are out of range"
    widest = max(native.types, key=lambda dtype: dtype.limits[1])
    if max(sizes, default=0) <= widest.limits[1]:
        return None
    if not _is_static(node):
        return f"{widest} indices cannot span an axis of {max(sizes)}"
    positions, _ = _resolved(node, IndexRule.CLAMP)
    fits = narrowed(positions, native.types) is not None
    return None if fits else f"the index {positions.max()} is valid, but {widest} cannot hold it"


def _is_static(node: Node) -> bool:
    return isinstance(node["indices"], Constant) and not dims.names_in(ops.indexed_sizes(node))


def _resolved(node: Node, rule: IndexRule) -> tuple[Array, Array]:
    """The positions that constant indices mean, and whether each means one."""
    indices, sizes = node["indices"].array, [dims.evaluate(size, {}) for size in ops.indexed_sizes(node)]
    if "axis" in node.arguments:
        return resolve_indices(indices, sizes[0], rule)
    positions, found = zip(*(resolve_indices(indices[..., i], size, rule) for i, size in enumerate(sizes)))
    return np.stack(positions, -1), np.stack(found, -1)


def _along_last_axis(sizes: Shape, dtype: DataType) -> Value:
    """One number for each indexed axis, to broadcast with the indices."""
    shape = [len(sizes)] if len(set(sizes)) > 1 else []
    values = sizes if shape else sizes[:1]
    if dims.names_in(values):
        known = ops.dimensions(values, shape)
        return known if known.dtype == dtype else ops.cast(known, dtype)
    return Constant(np.array(values, dtype.numpy).reshape(shape))


def _clamped(indices: Value, lowest: Shape, highest: Shape) -> Value:
    """Either limit may be empty."""
    least: list[Dim | None] = [*set(lowest)] or [None]
    most: list[Dim | None] = [*set(highest)] or [None]
    match least, most:
        case [int() | None as low], [int() | None as high]:
            return ops.clamp(indices, min_value=low, max_value=high)
    raised = ops.max(indices, _along_last_axis(lowest, indices.dtype)) if lowest else indices
    return ops.min(raised, _along_last_axis(highest, indices.dtype)) if highest else raised


def _zero_unless(node: Node, found: Value, gathered: Value) -> Value:
    """`found` has one truth value for each element of the indices."""
    if node.operator is ops.gather_nd:
        found = ops.reduce_min(ops.cast(found, int32), axes=[found.rank - 1]).equals(1)
    leading = node["axis"] if node.operator is ops.gather else 0
    if trailing := gathered.rank - found.rank - leading:
        found = ops.reshape(found, [*found.shape, *[1] * trailing])
    return ops.select(found, gathered, gathered.like(0))


class _GuardingReplay(StatusReplay):
    def __init__(self, abilities: Abilities, bounds: Bounds, checked_names: frozenset[str]) -> None:
        super().__init__(abilities, checked_names)
        self.bounds = bounds
        self.constants: dict[str, Constant] = {}

    def node(self, node: Node) -> tuple[Value, ...]:
        if node.operator not in INDEX_OPERATORS:
            return super().node(node)
        native = self.abilities.indexing[node.operator]
        operands = {name: self[value] for name, value in node.operator.operands_in(node.arguments)}
        with Builder.active().labelled(node.label):
            operands["indices"], found = self._static(node, native) or self._guarded(node, native)
            (result,) = copy(node, **operands, rule=IndexRule.VALID)
            self.values[node.output] = result if found is None else _zero_unless(node, found, result)
        return (self[node.output],)

    def _static(self, node: Node, native: Indexing) -> tuple[Value, Value | None] | None:
        if not _is_static(node):
            return None
        try:
            positions, found = _resolved(node, node["rule"])
        except BadIndex as bad:
            if self.in_region:  # It may never run.
                return None
            raise BadIndexError(ops.bad_index_message(node, *bad.args)) from None
        array = narrowed(positions, native.types)
        assert array is not None, "the node should have moved"
        name = "indices_" + hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:16]
        return self.constants.setdefault(name, Constant(array, name)), None if found.all() else Constant(found)

    def _guarded(self, node: Node, native: Indexing) -> tuple[Value, Value | None]:
        """The indices to give the back end and, if the rule reads zeros for some, which do not."""
        rule, extent = node["rule"], self.bounds(node["indices"])
        indices = _converted(self[node["indices"]], extent, native.types)
        if rule is IndexRule.VALID:
            return indices, None
        sizes: Shape = self._argument(ops.indexed_sizes(node))
        low, high = self._argument(tuple(extent))
        negative = not dims.at_most(0, low)
        must_raise = rule in (IndexRule.WRAP, IndexRule.STRICT)
        found = None
        if native.outside != "raises" and not all(dims.at_most(1, size) for size in sizes):
            lacking = dims.maximum(dims.minimum(indices.type.size, 1) - dims.minimum(*sizes), 0)
            self.require(lacking, f"{node}: an index points into an empty axis")
        if must_raise and native.outside == "raises":
            if rule is IndexRule.STRICT and negative and native.wraps:
                indices = ops.select(indices < 0, _along_last_axis(sizes, indices.dtype), indices)
        elif rule is not IndexRule.CLAMP or native.outside != "clamps":
            lowest = tuple(0 if rule is IndexRule.STRICT else -size for size in sizes)
            highest = tuple(size - 1 for size in sizes)
            under = not all(dims.at_most(limit, low) for limit in lowest)
            over = not all(dims.at_most(high, limit) for limit in highest)
            if under or over:
                given, indices = indices, _clamped(indices, lowest if under else (), highest if over else ())
                if must_raise:
                    self.check(indices.equals(given), f"{node}: an index is out of range")
                elif rule is IndexRule.ZEROS:
                    found = indices.equals(given)
        if negative and rule is not IndexRule.STRICT and not native.wraps:
            indices = ops.select(indices < 0, indices + _along_last_axis(sizes, indices.dtype), indices)
        return indices, found


def _converted(indices: Value, extent: Interval, types: Sequence[DataType]) -> Value:
    if indices.dtype in types:
        return indices
    roomy = next((dtype for dtype in types if extent.fits(dtype)), None)
    return ops.cast(indices, roomy) if roomy else saturated(indices, types[0])
