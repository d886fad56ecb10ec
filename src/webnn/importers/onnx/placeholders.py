"""Inputs that a run may leave unread, because only one branch needs them.

A merged decoder declares its cache with the encoder's length, yet its first step takes the other branch and is fed an
empty one. So a size is shared only by inputs that the same branches read. Where a branch reads one beside an input
that every run reads, it requires their sizes to be equal.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from webnn import ops
from webnn.importers import static
from webnn.importers.onnx import structure
from webnn.importers.onnx.protos import GraphProto
from webnn.ir import Value
from webnn.ir.operator import escaped

Place = tuple[str, int]
"""An input and one of its axes."""
Branches = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class LooseAxis:
    named_after: Place
    equal_to: Place | None


def _readers(graph: GraphProto) -> dict[str, Branches]:
    """The branches that read each name; none if every run reads it."""
    always = {output.name for output in graph.output}
    readers = defaultdict(set)
    for position, node in enumerate(graph.node):
        if node.op_type != "If" or not (branches := [set(structure.free_names(g)) for g in structure.subgraphs(node)]):
            always.update(structure.names_read(node))
            continue
        always.update(node.input, set.intersection(*branches))
        for which, names in enumerate(branches):
            for name in names:
                readers[name].add((position, which))
    return {name: frozenset(branches) for name, branches in readers.items()} | dict.fromkeys(always, frozenset())


def loose_axes(graph: GraphProto) -> dict[str, dict[int, LooseAxis]]:
    """By input, the axes that do not keep their declared names. The first axis, which is the batch, always does."""
    readers = _readers(graph) if any(node.op_type == "If" for node in graph.node) else {}
    optional = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name in readers and value.name not in optional]
    first_places: defaultdict[str, dict[Branches, Place]] = defaultdict(dict)
    loose: defaultdict[str, dict[int, LooseAxis]] = defaultdict(dict)
    for value in sorted(inputs, key=lambda value: bool(readers[value.name])):
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_param.isidentifier() and size.dim_param != "None":
                places = first_places[size.dim_param]
                first = places.setdefault(readers[value.name], (value.name, axis))
                if axis and first != next(iter(places.values())):
                    loose[value.name][axis] = LooseAxis(first, places.get(frozenset()))
    return dict(loose)


def tied(name: str, axes: Mapping[int, LooseAxis], inputs: Mapping[str, Value]) -> Value:
    """The input `name` with the sizes that it was declared to share, which the active region requires it to have."""
    shape = list(inputs[name].shape)
    for axis, loose in axes.items():
        if loose.equal_to:
            other, other_axis = loose.equal_to
            size = inputs[other].shape[other_axis]
            if str(size) == f"{other}.shape[{other_axis}]":
                continue  # The run gives the shared name several sizes, so it says nothing of this one.
            problem = escaped(f'axis {axis} of "{name}" must match axis {other_axis} of "{other}"')
            static.require(shape[axis] - size, problem + ", which has size {}, not {}", size, shape[axis])
            shape[axis] = size
    return ops.reshape(inputs[name], shape)
