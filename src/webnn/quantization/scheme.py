"""What a way of quantising must provide, and how its layers get into a graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from webnn.ir import Builder, Graph, Node, Replay, Value
from webnn.quantization.layers import Layer, find_layers
from webnn.quantization.observing import Observer, Statistics


@dataclass(frozen=True)
class Form:
    """One way to compute a layer."""

    name: str
    build: Callable[[Node], Value]
    """Adds to the active builder what replaces one of the layer's nodes, bias included."""


class Scheme(ABC):
    def __init__(self, observer: Observer) -> None:
        self.observer, self.layers = observer, find_layers(observer.graph)

    def declines(self, layer: Layer) -> str | None:
        """Why the layer stays as it is, whatever error is allowed. The weights of those that it is asked are finite."""
        return None

    @abstractmethod
    def forms(self, layer: Layer, statistics: Statistics | None) -> Iterator[Form]:
        """At least one, the narrowest first. The others are made only if `max_error` may call for them."""

    def assemble(self, forms: Mapping[Layer, Form]) -> Graph:
        """The whole graph, with these layers replaced. Inputs and outputs keep their order and their types."""
        return Replacing(forms).graph(self.observer.graph, Builder())


class Replacing(Replay):
    def __init__(self, forms: Mapping[Layer, Form]) -> None:
        super().__init__()
        self._forms = {node: form for layer, form in forms.items() for node in layer.nodes}

    def node(self, node: Node) -> tuple[Value, ...]:
        results = super().node(node)
        if form := self._forms.get(node):
            rewritten = results[0].made_by(node.operator)
            assert rewritten
            with Builder.active().labelled(node.label):
                self.values[node.output] = form.build(rewritten)
            return (self[node.output],)
        return results
