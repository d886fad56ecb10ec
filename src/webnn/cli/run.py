"""Run a model once, and show or save its outputs."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, note, print_table, printable, progress, type_of
from webnn.cli.tensor_files import WRITERS
from webnn.destinations import writing
from webnn.ir import Array

_VALUES_SHOWN = 6


def _destination(text: str) -> Path:
    if Path(text).suffix.lower() not in WRITERS:
        raise argparse.ArgumentTypeError(f"{text} must end in {', '.join(WRITERS)}")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_context(parser)
    parser.add_argument("-o", "--output", action="append", metavar="NAME", help="an output, node or tensor to keep")
    parser.add_argument("--save", type=_destination, metavar="FILE", help=f"write the outputs to {', '.join(WRITERS)}")


def execute(arguments: argparse.Namespace) -> Status:
    options.check_destination(arguments.save, arguments)
    model = options.model_from(arguments)
    if inner := [name for name in arguments.output or () if name not in model.outputs]:
        if files := [name for name in inner if Path(name).suffix.lower() in WRITERS]:
            raise TypeError(f"--output chooses among the model's outputs; to write a file, use --save {files[0]}")
        model = options.model_from(arguments, extra_outputs=inner)
    feeds = options.feeds_from(arguments, model)
    with progress("Running"):
        outputs = _tensors(model.run(feeds, arguments.output))
    if arguments.save:
        with writing(arguments.save) as draft:
            WRITERS[arguments.save.suffix.lower()](draft, outputs)
        note(f"Saved {arguments.save}.")
    if arguments.json:
        tensors = {
            name: {"data_type": array.dtype.name, "shape": array.shape, "values": array}
            for name, array in outputs.items()
        }
        print(as_json({"outputs": tensors}))
    else:
        print_table([name, type_of(array), _first_values(array), _spread(array)] for name, array in outputs.items())
    return Status.SUCCESS


def _tensors(results: Mapping[str, Array | list[Array] | None]) -> dict[str, Array]:
    """A sequence's tensors are named `y[0]`, `y[1]` and so on."""
    tensors = {}
    for name, result in results.items():
        if result is None:
            note(f"The output {printable(name)} is empty.")
        elif isinstance(result, list):
            tensors.update({f"{name}[{index}]": tensor for index, tensor in enumerate(result)})
        else:
            tensors[name] = result
    return tensors


def _number(value: float) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _first_values(array: Array) -> str:
    shown = " ".join(map(_number, array.flat[:_VALUES_SHOWN].tolist()))
    return f"{shown} ..." if array.size > _VALUES_SHOWN else shown


def _spread(array: Array) -> str:
    if array.size <= _VALUES_SHOWN:
        return ""
    numbers = array[~np.isnan(array)]
    parts = [f"from {_number(numbers.min().item())} to {_number(numbers.max().item())}"] if numbers.size else []
    if numbers.size < array.size:
        parts.append(f"{array.size - numbers.size} NaN")
    return f"({', '.join(parts)})"
