"""Cuts a placed graph into parts that run one after another, by turns on the back end and on the host."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from webnn import ops
from webnn.ir import Builder, Condition, Constant, Dim, Graph, Node, Output, Replay, TensorType, Value, checkpoint, dims
from webnn.ir.types import int32


@dataclass(frozen=True)
class Part:
    """`graph` takes `inputs` and then a witness for each of `witnesses`. It gives `outputs` and then `defines`."""

    on_host: bool
    nodes: Sequence[Node]
    """Those of the whole graph that this part stands for."""
    graph: Graph
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    witnesses: Sequence[str]
    """Named dimensions that no input shows by itself. Each arrives as the shape of an empty int32[size, 0]."""
    defines: Sequence[str]
    """Dimensions that this part reveals and later ones need. Each leaves as an int64 scalar."""


@dataclass(frozen=True)
class Partition:
    conditions: Sequence[Condition]
    """What the sizes of the inputs must meet before anything runs."""
    parts: Sequence[Part]


def partition(graph: Graph, on_host: Collection[Node], host_starts: bool = False) -> Partition:
    """Unless `host_starts`, the side that makes for fewer turns starts."""
    named = {name: dim for value in graph.inputs for dim in value.shape if (name := dims.name_of(dim))}
    conditions, nodes = [], []
    for node in graph.nodes:
        if node.operator is ops.require and node.dimension_names() <= named.keys():
            conditions.append(Condition.of(node))
        else:
            nodes.append(node)
    named |= {size.name: size for node in nodes for size in node.defines}
    names = {node: sorted(node.dimension_names() & named.keys()) if named else [] for node in nodes}
    needs = _dependencies(nodes, names)
    orders = (True,) if host_starts else (True, False)
    turns = min((_turns(needs, on_host, host_first) for host_first in orders), key=len)

    parts: list[Part] = []
    values_needed, names_needed = set(graph.outputs.values()), set[str]()
    for is_host, members in reversed(turns):
        made = [value for node in members for value in node.outputs]
        defined = [size.name for node in members for size in node.defines]
        read = dict.fromkeys(value for node in members for value in node.inputs if not isinstance(value, Constant))
        for value in made:
            read.pop(value, None)
        # Each part dequantises shared weights for itself, since a device needs their levels beside the product.
        repeated = [node for node in map(_weights_in, read) if node and (node in on_host) == is_host]
        for node in repeated:
            del read[node.output]
        inputs, outputs = list(read), [value for value in made if value in values_needed]
        used = {name for node in members for name in names[node]} - set(defined)
        used |= dims.names_in(dim for value in inputs for dim in value.shape)
        witnesses = sorted(used - {dims.name_of(dim) for value in inputs for dim in value.shape})
        defines = [name for name in defined if name in names_needed]
        sizes = [named[name] for name in witnesses], [named[name] for name in defines]
        cut = _cut([*repeated, *members], inputs, outputs, *sizes)
        parts.append(Part(is_host, members, cut, inputs=inputs, outputs=outputs, witnesses=witnesses, defines=defines))
        values_needed.update(inputs)
        names_needed.update(witnesses)
    return Partition(conditions, parts[::-1])


def _weights_in(value: Value) -> Node | None:
    source = value.made_by(ops.dequantize_linear)
    return source if source and all(isinstance(operand, Constant) for operand in source.operands) else None


def _dependencies(nodes: Sequence[Node], names: Mapping[Node, Sequence[str]]) -> dict[Node, list[Node]]:
    definers = {size.name: node for node in nodes for size in node.defines}
    return {
        node: [value.node for value in node.inputs if isinstance(value, Output)]
        + [definers[name] for name in names[node] if definers.get(name, node) is not node]
        for node in nodes
    }


def _turns(
    needs: Mapping[Node, Sequence[Node]], on_host: Collection[Node], host_first: bool
) -> list[tuple[bool, list[Node]]]:
    """Gives each node its side's first turn after what it needs, which makes the fewest turns."""
    turn: dict[Node, int] = {}
    from_constants: set[Node] = set()
    for node, needed in needs.items():
        turn[node] = max((turn[other] for other in needed), default=0)
        if node.operator is not ops.require:  # A condition is checked wherever its last size appears.
            turn[node] += (turn[node] % 2 == 0) != ((node in on_host) == host_first)
        if all(isinstance(v, Constant) or (isinstance(v, Output) and v.node in from_constants) for v in node.inputs):
            from_constants.add(node)
    # What is made from constants waits for its first reader, so that weights do not travel between parts.
    deadline: dict[Node, int] = {}
    for node, needed in reversed(list(needs.items())):
        if node in from_constants and node in deadline and not node.defines:
            turn[node] = deadline[node] - (deadline[node] - turn[node]) % 2
        for other in needed:
            deadline[other] = min(deadline.get(other, turn[node]), turn[node])
    members: dict[int, list[Node]] = defaultdict(list)
    for node in needs:
        members[turn[node]].append(node)
    return [((number % 2 == 0) == host_first, members[number]) for number in sorted(members)]


def _cut(
    nodes: Sequence[Node],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    witnesses: Sequence[Dim],
    defines: Sequence[Dim],
) -> Graph:
    replay = Replay()
    with Builder(share=False) as builder:
        types = [*(value.type for value in inputs), *(TensorType(int32, [size, 0]) for size in witnesses)]
        replay.values.update(zip(inputs, [builder.input(f"input{i}", type) for i, type in enumerate(types)]))
        for node in nodes:
            replay.node(node)
        results = [replay[value] for value in outputs]
        results += [ops.dimensions([dims.substitute(size, replay.sizes)], []) for size in defines]
        return checkpoint(builder.finish({f"output{i}": value for i, value in enumerate(results)}), "part")
