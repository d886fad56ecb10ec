"""The `reference` back end: interprets the graph as it was built, with no pass in between."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from webnn.backends.base import Options
from webnn.ir import Array, Graph
from webnn.reference import evaluate


@dataclass(frozen=True)
class Interpreted:
    graph: Graph

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        return evaluate(self.graph, feeds)


class ReferenceBackend:
    def compile(self, graph: Graph) -> Interpreted:
        return Interpreted(graph)


def create(options: Options) -> ReferenceBackend:
    return ReferenceBackend()
