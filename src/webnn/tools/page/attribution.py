"""Ties what a back end reports to the nodes of the graph that it was given. Labels are all that lowering keeps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from webnn import ops
from webnn.ir import Graph, Node, Output, Trait, operators_with
from webnn.passes.placement import Explanation, Placement
from webnn.runtime.program import KernelStep
from webnn.tools.profile import Profile

_MINOR = (*operators_with(Trait.VIEW), ops.dimensions, ops.cast)


@dataclass
class ProfiledKernel:
    name: str
    nodes: list[Node]
    """The first is the heavy one, where there is one."""
    launches: int = 0
    seconds: float = 0
    floor: float = 0


class Attribution:
    def __init__(self, graph: Graph) -> None:
        self._labelled: dict[str, list[Node]] = defaultdict(list)
        for node in graph.walk():
            if node.label and node.operator is not ops.require:
                self._labelled[node.label].append(node)

    def kernels(self, steps: Sequence[KernelStep], profile: Profile | None) -> list[ProfiledKernel]:
        """In the program's order. The code of one kernel may serve many places in the graph, and each is listed."""
        kernels = {}
        for step in steps:
            nodes = dict.fromkeys(node for title in step.labels for node in self._origins(title))
            kernels[step.kernel, step.description, step.labels] = ProfiledKernel(
                step.description, sorted(nodes, key=_is_minor)
            )
        for launch in profile.launches if profile else ():
            kernel = kernels[launch.function, launch.kernel, launch.nodes]
            kernel.launches += 1
            kernel.seconds += launch.seconds
            kernel.floor += launch.floor
        return list(kernels.values())

    def places(self, explanation: Explanation) -> dict[object, list[Placement]]:
        """A node that was taken apart has a placement for each part."""
        places = defaultdict[object, list[Placement]](list)
        for placement in dict.fromkeys(explanation.placements):
            for node in self._origins(placement.node):
                places[node].append(placement)
        return places

    def _origins(self, title: str) -> list[Node]:
        """The nodes that "operator [label]" stands for or, if a later pass made it, the one that it came from."""
        operator, _, label = title.removesuffix("]").partition(" [")
        nodes = self._labelled.get(label, [])
        same = [node for node in nodes if node.operator.name == operator]
        return same or sorted(nodes, key=_is_minor)[:1]


def _is_minor(node: Node) -> bool:
    return node.operator in _MINOR


def replaced_labels(before: Graph, after: Graph) -> dict[object, list[str]]:
    """For nodes of `after`, the labels that vanished on the way to them: those that a pass folded or absorbed."""
    survivors = {node.label: node for node in after.walk() if node.operator is not ops.require}
    replaced = defaultdict[object, dict[str, None]](dict)
    heirs: dict[Node, Node] = {}
    for node in reversed(list(before.walk())):
        if heir := survivors.get(node.label) or heirs.get(node):
            heirs.update({value.node: heir for value in node.inputs if isinstance(value, Output)})
            if node.label not in survivors:
                replaced[heir][node.label] = None
    return {node: list(reversed(labels)) for node, labels in replaced.items()}
