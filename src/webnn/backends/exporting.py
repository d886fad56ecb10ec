"""Writes a graph in the format that a path's suffix names, so that a failure leaves the old files whole."""

import importlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from webnn.ir import Array, Builder, Constant, Graph, Replay

_PACKAGES = {".onnx": "onnx", ".mlir": "stablehlo", ".mlpackage": "coreml", ".js": "javascript"}


@dataclass(frozen=True)
class Exported:
    """What the `export(model, path)` function of a package under `webnn.backends` gets."""

    graph: Graph
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Values for the inputs that a caller may leave out."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    def without_defaults(self) -> Graph:
        """The graph with those inputs made constant, for formats that have no optional inputs."""
        if not self.defaults:
            return self.graph
        with Builder() as builder:
            inputs = [
                Constant(self.defaults[old.name], old.name)
                if old.name in self.defaults
                else builder.input(old.name, old.type)
                for old in self.graph.inputs
            ]
            return builder.finish(dict(zip(self.graph.outputs, Replay().inline(self.graph, inputs))))


def export(model: Exported, path: Path) -> None:
    """The format writes `path`, and any files that go beside it, in an empty folder. They move when all are whole."""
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
        _move_in(sorted(new.iterdir(), key=lambda file: file.name == path.name), path.parent, old)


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
