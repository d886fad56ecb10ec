"""Decides which nodes a back end runs, and says why the others move."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from webnn import ops
from webnn.ir import Constant, Graph, Node, Output, Trait, Value, dims, operators_with
from webnn.ir.choices import KernelChoice
from webnn.ir.graph import titled
from webnn.ir.types import int32
from webnn.passes.abilities import INDEX_OPERATORS
from webnn.passes.bounds import Bounds
from webnn.passes.legalize import Legalizer

HOST = "cpu"
_LIGHT = (*operators_with(Trait.VIEW), ops.cast, ops.identity, ops.dimensions, ops.iota)
_CONVERSIONS = (*_LIGHT, ops.clamp, ops.max, ops.min, ops.compare)


@dataclass(frozen=True)
class Placement:
    """Where one node runs. `moved` says that this is a fallback: the back end was meant to run it, and does not."""

    operator: str
    label: str
    place: str
    reason: str = ""
    moved: bool = False

    @staticmethod
    def of(node: Node, place: str, reason: str = "", moved: bool = False) -> "Placement":
        return Placement(node.operator.name, node.label, place, reason, moved)

    @property
    def node(self) -> str:
        return titled(self.operator, self.label)

    def __str__(self) -> str:
        return f"{self.node}: {self.place}" + (f", because {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Explanation:
    """Where each node of a graph runs, and why. Print it, or read `placements`."""

    backend: str
    placements: tuple[Placement, ...]
    unused_options: tuple[str, ...] = ()
    """A sentence for each option of the context that only permits something, and that the back end does not use."""
    kernels: tuple[KernelChoice, ...] = ()
    """On `cpu`: the kernel of each heavy node, and the faster methods that declined it."""

    @staticmethod
    def whole(graph: Graph, backend: str, kernels: tuple[KernelChoice, ...] = ()) -> "Explanation":
        """For a back end that runs everything."""
        nodes = (node for node in graph.nodes if node.operator is not ops.require)
        return Explanation(backend, tuple(Placement.of(node, backend) for node in nodes), kernels=kernels)

    @property
    def moved(self) -> tuple[Placement, ...]:
        """The nodes that fell back from the back end."""
        return tuple(placement for placement in self.placements if placement.moved)

    def summary(self) -> str:
        places = Counter(placement.place for placement in self.placements)
        counts = ", ".join(f"{count} on {place}" for place, count in places.items())
        return f"{len(self.placements)} nodes: {counts or 'none to run'}; {len(self.moved)} moved from {self.backend}"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.placements), *map(str, self.kernels), *self.unused_options, self.summary()])

    __repr__ = __str__


def place(graph: Graph, legalizer: Legalizer, settled: Mapping[Node, Placement]) -> dict[Node, Placement]:
    """A place for each node but the conditions on sizes, in a graph that `legalizer` has rewritten.

    The `settled` nodes are on the host already.
    """
    abilities, bounds = legalizer.abilities, Bounds()
    bounds.bound_iterations(graph)
    input_names = dims.names_in(dim for value in graph.inputs for dim in value.shape)

    def would_be_cut(value: Value) -> bool:
        return value.dtype in abilities.cut_types and not bounds(value).within(abilities.held)

    def refusal(node: Node) -> str | None:
        if reason := legalizer.refusal(node):
            return reason
        if not abilities.data_dependent_sizes and (node.defines or not node.dimension_names() <= input_names):
            return "one of its sizes depends on data"
        cut = next(filter(would_be_cut, _numbers_in(node)), None) if abilities.cut_types else None
        lowest, highest = abilities.held
        return (
            f"{abilities.name} would cut its {cut.dtype} values, which may leave [{lowest}, {highest}]" if cut else None
        )

    nodes = [node for node in graph.nodes if node.operator is not ops.require]
    reasons = {node: reason for node in nodes if (reason := refusal(node))}
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            readers[value].append(node)

    # Wide integers that are only rearranged and then narrowed never were the back end's work.
    boundary: set[Node] = set()
    for node in nodes if abilities.cut_types else ():
        wide = [value for value in node.operands if value.dtype in abilities.cut_types]
        is_narrowing = node.operator is ops.cast and any(isinstance(v, Output) and v.node in boundary for v in wide)
        if node.operator in _CONVERSIONS and (is_narrowing or any(map(would_be_cut, wide))):
            boundary.add(node)
    for node in reversed(nodes):
        if node not in boundary or node.output.dtype not in abilities.cut_types:
            continue
        is_narrowed = node.output.dtype is int32 and not would_be_cut(node.output)
        if node.output in graph.outputs.values() or not (is_narrowed or boundary.issuperset(readers[node.output])):
            boundary.remove(node)
    reasons = {node: reason for node, reason in reasons.items() if node not in boundary}
    kept = [node for node in nodes if node not in reasons and node not in boundary and node not in settled]
    for node in _stranded(kept, reasons, readers):
        reasons[node] = f"it only prepares or passes on data for nodes on {HOST}"

    def placement(node: Node) -> Placement:
        if node in settled and not (node in reasons and settled[node].moved):
            return settled[node]
        if node in boundary:
            return Placement.of(node, HOST, f"wide integers are converted before {abilities.name} can cut them")
        return Placement.of(node, HOST, reasons[node], True) if node in reasons else Placement.of(node, abilities.name)

    return {node: placement(node) for node in nodes}


def _numbers_in(node: Node) -> Iterator[Value]:
    """What a node computes with. Constant indices are not among it, since the index pass replaces them."""
    settled = node["indices"] if node.operator in INDEX_OPERATORS and isinstance(node["indices"], Constant) else None
    yield from (value for value in (*node.operands, *node.outputs) if value is not settled)
    for region in node.regions:
        for inner in region.nodes:
            yield from _numbers_in(inner)


def _stranded(kept: Iterable[Node], refused: Mapping[Node, str], readers: Mapping[Value, list[Node]]) -> Iterator[Node]:
    """The groups of kept nodes that touch refused ones and do too little to pay for a crossing."""

    def neighbours(node: Node) -> list[Node]:
        producers = [value.node for value in node.inputs if isinstance(value, Output)]
        return producers + [reader for value in node.outputs for reader in readers[value]]

    def is_light(node: Node) -> bool:
        return node.operator in _LIGHT or all(isinstance(value, Constant) for value in node.inputs)

    unseen = set(kept) if refused else set()
    while unseen:
        group = [unseen.pop()]
        for node in group:
            joined = unseen.intersection(neighbours(node))
            unseen -= joined
            group.extend(joined)
        if all(map(is_light, group)) and any(other in refused for node in group for other in neighbours(node)):
            yield from group
