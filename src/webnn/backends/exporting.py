"""Writes a graph in the format that a path's suffix names."""

import importlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from webnn.destinations import replacing
from webnn.errors import NotSupportedError
from webnn.ir import Graph, dims

_PACKAGES = {".onnx": "onnx", ".mlir": "stablehlo", ".mlpackage": "coreml", ".js": "javascript"}


@dataclass(frozen=True)
class Exported:
    """What the `export(model, path)` function of a package under `webnn.backends` gets."""

    graph: Graph
    metadata: Mapping[str, str] = field(default_factory=dict)
    carries_wasm: bool = False
    """Whether JavaScript also gets the model as WebAssembly, for where WebNN is missing."""
    drawn_input: str | None = None
    """A uint32 scalar that ONNX draws at random in each run, and so does not have as an input."""

    def with_fixed_sizes(self, format: str) -> Graph:
        """The graph, for a format that has no named dimensions."""
        if names := sorted(dims.names_in(size for value in self.graph.inputs for size in value.shape)):
            in_python = ", ".join(f'"{name}": ...' for name in names)
            advice = f"pass dimensions={{{in_python}}}, or --dim {names[0]}=SIZE on the command line"
            raise NotSupportedError(f"{format} needs fixed sizes; to pin {', '.join(names)}, {advice}")
        return self.graph


def export(model: Exported, path: Path, sources: Collection[Path] = ()) -> list[Path]:
    """Gives the files written, of which `path` is the last. `sources` are those that the model was read from."""
    if path.suffix not in _PACKAGES:
        raise TypeError(f'cannot tell a format from "{path.name}"; the name must end in {", ".join(_PACKAGES)}')
    if model.carries_wasm and path.suffix != ".js":
        raise TypeError(f'only a name that ends in .js can carry WebAssembly, and "{path.name}" does not')
    with replacing(path, sources) as draft:
        importlib.import_module(f"webnn.backends.{_PACKAGES[path.suffix]}").export(model, draft)
        companions = sorted(path.with_name(file.name) for file in draft.parent.iterdir() if file != draft)
    return [*companions, path]
