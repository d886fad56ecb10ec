"""Writes a graph in the format that a path's suffix names, so that a failure leaves the old files whole."""

import importlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from webnn.errors import NotSupportedError
from webnn.ir import Graph, dims

_PACKAGES = {".onnx": "onnx", ".mlir": "stablehlo", ".mlpackage": "coreml", ".js": "javascript"}


@dataclass(frozen=True)
class Exported:
    """What the `export(model, path)` function of a package under `webnn.backends` gets."""

    graph: Graph
    metadata: Mapping[str, str] = field(default_factory=dict)

    def with_fixed_sizes(self, format: str) -> Graph:
        """The graph, for a format that has no named dimensions."""
        if names := sorted(dims.names_in(size for value in self.graph.inputs for size in value.shape)):
            in_python = ", ".join(f'"{name}": ...' for name in names)
            advice = f"pass dimensions={{{in_python}}}, or --dim {names[0]}=SIZE on the command line"
            raise NotSupportedError(f"{format} needs fixed sizes; to pin {', '.join(names)}, {advice}")
        return self.graph


def export(model: Exported, path: Path) -> list[Path]:
    """Gives the files written. The format writes them in an empty folder, and they move when all are whole."""
    if path.suffix not in _PACKAGES:
        raise TypeError(f'cannot tell a format from "{path.name}"; the name must end in {", ".join(_PACKAGES)}')
    if not path.parent.is_dir():
        raise FileNotFoundError(f'cannot write "{path}": there is no folder "{path.parent}"')
    write = importlib.import_module(f"webnn.backends.{_PACKAGES[path.suffix]}").export
    with tempfile.TemporaryDirectory(prefix=".webnn-", dir=path.parent) as folder:
        new, old = Path(folder, "new"), Path(folder, "old")
        new.mkdir()
        old.mkdir()
        write(model, new / path.name)
        files = sorted(new.iterdir(), key=lambda file: (file.name == path.name, file.name))
        _move_in(files, path.parent, old)
    return [path.with_name(file.name) for file in files]


def _move_in(files: list[Path], destination: Path, aside: Path) -> None:
    for file in files:
        if (destination / file.name).is_dir() and not file.is_dir():
            raise IsADirectoryError(f'cannot write "{destination / file.name}": it is a folder')
    done: list[tuple[Path, Path]] = []
    try:
        for file in files:
            target = destination / file.name
            replaces_at_once = file is files[-1] and not file.is_dir()
            moves = [(target, aside / file.name)] if target.exists() and not replaces_at_once else []
            for source, place in (*moves, (file, target)):
                os.replace(source, place)
                done.append((source, place))
    except BaseException:
        for source, place in reversed(done):
            os.replace(place, source)
        raise
