"""Models from files."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from webnn.api.context import MLContext, create_context
from webnn.api.descriptor import as_size, is_sequence
from webnn.api.graph import Compiled
from webnn.backends import Executable
from webnn.importers import ImportedModel, ModelSource, read_model
from webnn.importers.files import HUB_PREFIX
from webnn.ir import Array, Graph


def load(
    source: ModelSource, context: MLContext | None = None, *, dimensions: Mapping[str, int] | None = None
) -> Model:
    """Read an ONNX or TensorFlow Lite model and compile it.

    Args:
        source: A path, an `hf://` address, the bytes of a file, or an `onnx.ModelProto`.
        context: Where the model runs; by default, a new context on the CPU.
        dimensions: Fixes named dimensions to these sizes. The others may differ from run to run.
    """
    if not isinstance(context, MLContext | None):
        raise TypeError(f"context must come from webnn.create_context(), but is {context!r:.80}")
    if not isinstance(dimensions, Mapping | None):
        raise TypeError(f"dimensions must be a dictionary from name to size, not {dimensions!r:.80}")
    sizes = {name: as_size(size, f'the dimension "{name}"', least=0) for name, size in (dimensions or {}).items()}
    return Model(source, context or create_context(), sizes)


class Model(Compiled):
    """A compiled model, which `load` gives. It pickles as its source, so a file must still be there to unpickle it."""

    def __init__(self, source: ModelSource, context: MLContext, dimensions: Mapping[str, int]) -> None:
        super().__init__(context)
        self.source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        self.dimensions = dimensions
        self._variants: dict[Hashable, Executable] = {}
        self._start(context._compile(self.graph))
        if self.imported.variants:
            self._run = self._run_variant
        if isinstance(source, os.PathLike) or (isinstance(source, str) and not source.startswith(HUB_PREFIX)):
            self.source = os.path.abspath(source)

    @cached_property
    def imported(self) -> ImportedModel:
        """What the importer makes of the source, which is read when this is first needed."""
        return read_model(self.source, self.dimensions)

    @property
    def graph(self) -> Graph:
        return self.imported.graph

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that the file holds about itself."""
        return self.imported.metadata

    def run(self, feeds: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """Run on NumPy arrays or DLPack objects. Gives the `outputs` named; by default, all, in the model's order."""
        if outputs is None:
            return self._run(feeds)
        if not is_sequence(outputs):
            raise TypeError(f"outputs must be a list of names, not {outputs!r:.80}")
        for name in (names := list(outputs)):
            if name not in self.signature.outputs:
                raise TypeError(f'there is no output named "{name}"; the outputs are {", ".join(self.outputs)}')
        results = self._run(feeds)
        return {name: results[name] for name in names}

    def destroy(self) -> None:
        super().destroy()
        self._variants.clear()
        vars(self).pop("imported", None)

    def _run_variant(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        assert self.imported.variants
        key, graph = self.imported.variants.choose(feeds)
        if key not in self._variants:
            self._variants[key] = self.executable if graph is self.graph else self.context._compile(graph)
        return self._variants[key].run(feeds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.source, self.context, self.dimensions)
