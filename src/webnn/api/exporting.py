"""Writing graphs and models to files."""

import os
from collections.abc import Mapping
from pathlib import Path

from webnn.api.descriptor import as_named_sizes
from webnn.api.graph import Compiled, check_conditions
from webnn.api.model import Model
from webnn.backends import exporting
from webnn.importers.hidden import with_inputs_of
from webnn.ir import Graph, dims, rewrite
from webnn.passes.folding import FOLDING


def export(
    model: Compiled, path: str | os.PathLike[str], *, dimensions: Mapping[str, int] | None = None, wasm: bool = False
) -> None:
    """Write a loaded model or a built graph in the format that the suffix of `path` names.

    Args:
        path: Ends in `.onnx`, `.mlir` (StableHLO), `.mlpackage` (Core ML) or `.js` (WebNN in JavaScript). If the
            export fails, what was there stays whole. It may not be one of the files that `model` was loaded from.
        dimensions: Fixes named dimensions to these sizes.
        wasm: For `.js`: also compile the model to WebAssembly, which the module runs where WebNN is missing.
    """
    if not isinstance(model, Compiled):
        raise TypeError(f"export needs what webnn.load or MLGraphBuilder.build gives, not {model!r:.80}")
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {path!r:.80}")
    sizes = as_named_sizes(dimensions)
    graph = pinned(model.graph, sizes) if sizes else model.graph
    metadata, drawn, sources = (
        (model.metadata, model._drawn_input, model.files) if isinstance(model, Model) else ({}, None, ())
    )
    exporting.export(exporting.Exported(graph, metadata, wasm, drawn), Path(path), sources)


def pinned(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    names = dims.names_in(size for value in graph.inputs for size in value.shape)
    for name in sizes:
        if name not in names:
            raise TypeError(f'there is no dimension named "{name}"; the names are {", ".join(sorted(names)) or "none"}')
    check_conditions(graph.nodes, sizes)
    return with_inputs_of(graph, rewrite(graph, FOLDING, "pin", sizes))
