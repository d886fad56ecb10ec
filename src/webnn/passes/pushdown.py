"""Pushes slices and gathers toward the inputs, so that what they would drop is never computed.

A sweep from the outputs finds the nodes of which all readers want the same part. Those are built again for that part
alone, where the slice or the gather stood, since its indices may not be known any sooner.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from webnn import ops
from webnn.ir import Builder, Graph, Node, Replay, Trait, Value, copy
from webnn.ir.rewrite import checkpoint
from webnn.ir.types import float16, float32, int64
from webnn.passes.folding import FOLDING
from webnn.passes.selections import Place, Selection, selection_of

_Operands = dict[Value, Place]
"""The operands that vary along the selected positions, and where those lie in each before it broadcasts."""

_KEEP_THEIR_AXES = (ops.softmax, ops.log_softmax, ops.layer_normalization, ops.rms_normalization)
_REDUCTIONS = (
    ops.reduce_sum, ops.reduce_mean, ops.reduce_max, ops.reduce_min, ops.reduce_l1, ops.reduce_l2,
    ops.reduce_sum_square, ops.reduce_log_sum, ops.reduce_log_sum_exp,
)  # fmt: skip
_QUANTIZATION = (ops.quantize_linear, ops.dequantize_linear)
_QUERIES = Place(2, 3)


def push_selections(graph: Graph, *, cautiously: bool = False) -> Graph:
    """`cautiously` makes no kind of node that a back end might lack, or that would part the nodes which it fuses."""
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    pushes = {node: push for region in regions for node, push in _find_pushes(region, cautiously).items()}
    return checkpoint(_Pushing(pushes).graph(graph, Builder(FOLDING)), "pushdown") if pushes else graph


@dataclass
class _Push:
    selection: Selection
    parts: dict[Node, tuple[Place, _Operands]] = field(default_factory=dict)
    """The nodes that compute only a part, readers first."""

    @property
    def saves_work(self) -> bool:
        return any(not node.has(Trait.ELEMENTWISE | Trait.MOVEMENT) for node in self.parts)


def _find_pushes(graph: Graph, cautiously: bool) -> dict[Node, _Push]:
    pushes: dict[Node, _Push] = {}
    wanted: defaultdict[Value, list[tuple[Node, Place]]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if len(node.outputs) != 1:
            continue
        wishes = wanted.get(node.output, [])
        if len(wishes) == graph.uses[node.output] and len(set(wishes)) == 1:
            root, place = wishes[0]
            operands = _operand_places(node, place, pushes[root].selection)
            if operands and _is_safe(node, operands, graph) and (not cautiously or _is_plain(node, operands, root)):
                pushes[root].parts[node] = place, operands
                for operand in node.operands:
                    if operand in operands and not _broadcasts(node, place, operand, operands[operand]):
                        wanted[operand].append((root, operands[operand]))
                continue
        if (selection := selection_of(node)) and (start := selection.place.tightened(node["input"].shape)):
            pushes[node] = _Push(selection)
            wanted[node["input"]].append((node, start))
    return {node: push for node, push in pushes.items() if push.saves_work}


def _operand_places(node: Node, place: Place, selection: Selection) -> _Operands | None:
    """None if a part of the result needs more than a part of each operand."""
    rank, operator = node.output.rank, node.operator
    if node.has(Trait.ELEMENTWISE):
        return _aligned(node, place, node.operands)
    if operator is ops.reshape:
        inner = place.in_reshaped(node.output.shape, node["input"].shape)
        return {node["input"]: inner} if inner else None
    if operator is ops.transpose:
        axes = [node["permutation"][axis] for axis in place.axes]
        inner = place.shifted(axes[0] - place.first)
        return {node["input"]: inner} if axes == list(inner.axes) else None
    if operator in _KEEP_THEIR_AXES or operator in _REDUCTIONS:
        return _beside_reduced_axes(node, place)
    if operator in _QUANTIZATION:
        has_blocks = node["block_sizes"] is not None or _aligned(node, place, node.operands[1:])
        return None if has_blocks else _only(node, "input", place)
    if operator is ops.slice:
        is_whole = all(node.output.shape[axis] == node["input"].shape[axis] for axis in place.axes)
        keeps_all = is_whole and all(node["starts"][axis] == 0 and node["strides"][axis] == 1 for axis in place.axes)
        return {node["input"]: place} if keeps_all else None
    if operator is ops.concat:
        return None if node["axis"] in place.axes else dict.fromkeys(node.operands, place)
    if place.end == rank:  # The operators below mix the elements of their last axis.
        return None
    if operator is ops.matmul:
        batch = Place(place.first, min(place.end, rank - 2))
        varies = _aligned(node, batch, [node["b"]])
        return None if varies else _only(node, "a", place.shifted(node["a"].rank - rank))
    if operator in (ops.matmul_n_bits, ops.matmul_blocks):
        return _only(node, "a", place)
    if operator is ops.gemm and not node["a_transpose"] and node["b"] not in (node["a"], node["c"]):
        return _aligned(node, place, [node["a"], node["c"]])
    if operator is ops.rotary_embedding:
        return _aligned(node, place, node.operands)
    if operator is ops.attention and place == _QUERIES and (selection.is_consecutive or not _has_positions(node)):
        operands = _aligned(node, place, [node["query"], node["mask"], node["replaced"]])
        return operands if node["key"] not in operands and node["value"] not in operands else None
    return None


def _aligned(node: Node, place: Place, operands: Sequence[Value | None]) -> _Operands:
    """For operands that broadcast to the result, on the axes of `place` at least."""
    places = {operand: place.shifted(operand.rank - node.output.rank) for operand in operands if operand}
    return {value: own for value, own in places.items() if any(value.shape[a] != 1 for a in own.axes if a >= 0)}


def _only(node: Node, name: str, place: Place) -> _Operands | None:
    return {node[name]: place} if node.operands.count(node[name]) == 1 else None


def _beside_reduced_axes(node: Node, place: Place) -> _Operands | None:
    reduced = node["axes"] if "axes" in node.arguments else [node["axis"]]
    keeps_rank = node.output.rank == node["input"].rank
    sources = [axis for axis in range(node["input"].rank) if keeps_rank or axis not in reduced]
    inner = place.shifted(sources[place.first] - place.first)
    return None if any(axis in reduced for axis in inner.axes) else _only(node, "input", inner)


def _has_positions(attention: Node) -> bool:
    return bool(attention["causal"] or attention["window"] is not None)


def _broadcasts(node: Node, place: Place, operand: Value, own: Place) -> bool:
    """Whether `operand` may have other sizes than the result on the selected axes."""
    if node.operator is ops.reshape:
        return False
    return own.first < 0 or operand.shape[own.first : own.end] != node.output.shape[place.first : place.end]


def _is_safe(node: Node, operands: _Operands, graph: Graph) -> bool:
    """An integer kernel looks for the nodes that make its operand, so nothing may come between those and it."""
    if node.operator not in (ops.matmul, ops.gemm):
        return True
    a: Value = node["a"]
    return graph.uses[a] == 1 or (a.dtype.is_float and not a.made_by(ops.dequantize_linear))


def _is_plain(node: Node, operands: _Operands, root: Node) -> bool:
    if node.operator in (*_QUANTIZATION, ops.attention):  # A back end may prepare masks in a way of its own.
        return False
    types = {root.output.dtype, float32, float16} if root.output.dtype in (float32, float16) else {root.output.dtype}
    return all(value.dtype in types and not value.made_by(ops.dequantize_linear) for value in operands)


class _Pushing(Replay):
    """The whole nodes are copied too, and dropped for lack of readers."""

    def __init__(self, pushes: dict[Node, _Push]) -> None:
        super().__init__()
        self._pushes = pushes

    def node(self, node: Node) -> tuple[Value, ...]:
        if node not in self._pushes:
            return super().node(node)
        (self.values[node.output],) = self.inline(_replacement(self._pushes[node]))
        return (self[node.output],)


def _replacement(push: _Push) -> Graph:
    """A region that gives the selection's result, from the values of the old graph."""
    selection, parts = push.selection, dict[Value, Value]()

    def part_of(operand: Value, own: Place, node: Node, place: Place) -> Value:
        if operand in parts:
            return parts[operand]
        if _broadcasts(node, place, operand, own):
            own, inner = own.shifted(max(-own.first, 0)), operand.shape[own.end :]
            selected = node.output.shape[place.first : place.end]
            operand = ops.expand(operand, (*operand.shape[: own.first], *selected, *inner))
        return selection.take(operand, own)

    with Builder() as builder:
        for node, (place, operands) in reversed(push.parts.items()):
            with builder.labelled(node.label):
                taken = {operand: part_of(operand, own, node, place) for operand, own in operands.items()}
                parts[node.output] = _rebuilt(node, place, taken, selection)
        with builder.labelled(selection.node.label):
            return builder.finish([selection.result(parts[selection.node["input"]])])


def _rebuilt(node: Node, place: Place, taken: dict[Value, Value], selection: Selection) -> Value:
    changes: dict[str, object] = {
        name: taken.get(value, value) for name, value in node.arguments.items() if isinstance(value, Value)
    }
    if node.operator is ops.concat:
        changes["inputs"] = [taken[piece] for piece in node.operands]
    elif node.operator is ops.reshape:
        changes["new_shape"] = selection.shape_of_part(node.output.shape, place)
    elif node.operator is ops.slice:
        changes["sizes"] = selection.shape_of_part(node["sizes"], place)
    elif node.operator is ops.attention and _has_positions(node):
        usual = node["query_offsets"] or ops.size_as(node["key"].shape[2] - node["query"].shape[2], int64)
        changes["query_offsets"] = usual + ops.reshape(selection.first_position(), [1])
    return copy(node, **changes)[0]
