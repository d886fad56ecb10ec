"""What an importer gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from webnn.errors import NotSupportedError
from webnn.importers.ports import Port
from webnn.importers.selection import Needs, Selector
from webnn.ir import Array, Graph, Signature

KEPT_VARIANTS = 32


class Variants(Protocol):
    """The graphs of a model whose structure depends on what a run feeds it."""

    selector: Selector

    def need(self, more: Needs) -> None:
        """Makes `selector` look at more of the inputs, as `choose` does when it meets a node that depends on them."""

    def choose(self, feeds: Mapping[str, Any]) -> Graph:
        """A graph that takes just the inputs in `feeds`. Like feeds get the same one, if it was used lately."""


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Initialisers that a run may override. `graph` has them as constants: a run that does needs one of `variants`."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    variants: Variants | None = None
    unused_inputs: frozenset[str] = frozenset()
    """Inputs of unsupported types that no node reads. The graph lacks them, yet a run may feed them."""
    input_ports: Mapping[str, Port] = field(default_factory=dict)
    """The inputs that are no plain tensors. Such outputs are marked in the graph."""


@dataclass(eq=False)
class NeedsInputs(NotSupportedError):
    """The model has no single graph, since its inputs decide a rank or an option. It can run through `variants`."""

    reason: str
    variants: Variants
    declared: Signature
    metadata: Mapping[str, str]
    unused_inputs: frozenset[str]
    input_ports: Mapping[str, Port] = field(default_factory=dict)
    output_ports: Mapping[str, Port] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"the model has a graph only once its inputs are known: {self.reason}"


def unknown_output(name: str, known: Sequence[str], outputs: Sequence[str]) -> TypeError:
    import difflib

    close = difflib.get_close_matches(name, known, n=1)
    advice = f'did you mean "{close[0]}"?' if close else f"the outputs are {', '.join(outputs)}"
    return TypeError(f'there is no output named "{name}", nor such a node or tensor in the main graph; {advice}')
