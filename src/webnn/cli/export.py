"""Write a model as ONNX (.onnx), StableHLO (.mlir), Core ML (.mlpackage) or WebNN JavaScript (.js)."""

import argparse
from pathlib import Path

from webnn.backends.exporting import Exported, export
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, printable, progress
from webnn.importers import Origin, model_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="its suffix chooses the format")
    parser.add_argument("--wasm", action="store_true", help="for .js: carry WebAssembly, to run where WebNN is missing")


def execute(arguments: argparse.Namespace) -> Status:
    with progress("Exporting the model"):
        model = Origin(arguments.model).read(dict(arguments.dim))
        exported = Exported(model.graph, model.metadata, arguments.wasm)
        written = export(exported, arguments.output, model_files(arguments.model))
    files = list(map(str, written))
    print(as_json({"files": files}) if arguments.json else "\n".join(map(printable, files)))
    return Status.SUCCESS
