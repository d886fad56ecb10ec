"""What an importer gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from webnn.errors import NotSupportedError
from webnn.ir import Array, Graph, Signature


class Variants(Protocol):
    """The graphs of a model whose structure depends on what a run feeds it."""

    def choose(self, feeds: Mapping[str, Any]) -> tuple[Hashable, Graph]:
        """A graph that takes just the inputs in `feeds`, and a key that no other graph of the model has."""


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Initialisers that a run may override. `graph` has them as constants: a run that does needs one of `variants`."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    variants: Variants | None = None


class NeedsInputs(NotSupportedError):
    """The model has no single graph, since its inputs decide a rank or an option. It can run through `variants`."""

    def __init__(self, message: str, variants: Variants, declared: Signature, metadata: Mapping[str, str]) -> None:
        super().__init__(message)
        self.variants, self.declared, self.metadata = variants, declared, metadata
