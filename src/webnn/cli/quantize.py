"""Write a smaller and faster model, with weights of 8 or 4 bits, and report its size, speed and error.

With --backend qnn, the model has the static form that Qualcomm's NPU takes, which needs samples.
"""

import argparse
from pathlib import Path

from webnn.backends.exporting import Exported, export
from webnn.cli import options, sample_files
from webnn.cli.media import Normalization
from webnn.cli.reporting import Status, as_json, print_table, printable, progress
from webnn.destinations import check_destination
from webnn.errors import OperationError
from webnn.importers import model_files
from webnn.quantization.api import quantize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="the .onnx file to write")
    parser.add_argument("--to", choices=("int8", "int4"), default="int8", help="default: int8")
    parser.add_argument(
        "--max-error",
        type=_error_limit,
        metavar="SHARE",
        help="such as 0.02 or 2%%: keep the most sensitive layers wider until no output's error is larger, or fail",
    )
    options.add_samples(parser)
    options.add_context(parser)


def _error_limit(text: str) -> float:
    if not 0 < (share := options.share(text)) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not between 0 and 100%, as 0.02 and 2% are')
    return share


def execute(arguments: argparse.Namespace) -> Status:
    sources = [*model_files(arguments.model), *sample_files.paths_in(arguments.input)]
    _check_output(arguments.output, sources)
    model = options.model_from(arguments)
    found = sample_files.find_samples(arguments.input, model) if arguments.input else []
    if arguments.max_error and len(found) < 2:
        raise TypeError("--max-error needs at least two samples; name a folder of them with -i")
    samples = sample_files.read_samples(found, model, Normalization(arguments.mean, arguments.std)) if found else None
    try:
        small = quantize(model, arguments.to, samples=samples, max_error=arguments.max_error)
    except ValueError as error:
        raise OperationError(str(error)) from error
    with progress("Writing the model"):
        files = export(Exported(small.graph, small.metadata, drawn_input=small._drawn_input), arguments.output, sources)
    report, size = small.report, sum(file.stat().st_size for file in files)
    if arguments.json:
        figures = {
            "files": list(map(str, files)),
            "file_bytes": size,
            "weight_bytes": report.weight_bytes._asdict(),
            "seconds": report.seconds._asdict() if report.seconds else None,
            "errors": dict(report.errors),
            "samples": report.samples,
            "held_back": report.held_back,
            "layers": [layer._asdict() for layer in report.layers],
        }
        print(as_json(figures))
    else:
        print_table(
            [line]
            for line in f"{report}\nwrote   {' and '.join(map(printable, files))}, {size / 1e6:.2f} MB".splitlines()
        )
    return Status.SUCCESS


def _check_output(path: Path, sources: list[Path]) -> None:
    """Before the long work."""
    try:
        check_destination(path, sources)
    except OSError as error:
        raise TypeError(str(error)) from None
    if path.suffix != ".onnx" or path.is_dir():
        raise TypeError(f'OUTPUT must be a file whose name ends in .onnx, not "{path}"')
