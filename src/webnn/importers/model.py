"""What an importer gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from webnn.errors import NotSupportedError
from webnn.ir import Array, Graph


@dataclass(frozen=True)
class ImportedModel:
    graph: Graph
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Initialisers that a caller may override. `graph` holds them as constants; `variants` takes them as inputs."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    variants: Variants | None = None


class Variants(Protocol):
    """The graphs of a model whose structure depends on what it is fed."""

    def choose(self, feeds: Mapping[str, Any]) -> tuple[Hashable, Graph]: ...


class NeedsInputs(NotSupportedError):
    """The model has no one graph: only the inputs of a run decide a rank or an option."""
