"""The options that commands share, and what they stand for."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from webnn import destinations
from webnn.api.context import MLContext, create_context
from webnn.api.model import Model, load
from webnn.backends import BackendName, Options
from webnn.cli import tensor_files
from webnn.cli.media import Normalization
from webnn.cli.reporting import note, printable, progress, type_of
from webnn.compiler import isa
from webnn.importers import model_files

BACKENDS = get_args(BackendName)
PRECISIONS = ("model", "bfloat16", "int16")


def at_least(least: float, number: Callable[[str], float] = int) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if not number(text) >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return number(text)

    checked.__name__ = number.__name__  # argparse words its message with this
    return checked


def share(text: str) -> float:
    with suppress(ValueError):
        if (number := float(text.removesuffix("%"))) >= 0:
            return number / 100 if text.endswith("%") else number
    raise argparse.ArgumentTypeError(f"must be at least 0, and a number like 0.02 or 2%, not {text}")


def _size(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(.+)=(\d+)", text)):
        raise argparse.ArgumentTypeError(f'"{text}" is not like batch=1')
    return parts[1], int(parts[2])


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (parts := re.fullmatch(r"(.+)=\[?(\d+(?:[x,] ?\d+)*)\]?", text)):
        raise argparse.ArgumentTypeError(f'"{text}" is not like image=1x3x224x224')
    return parts[1], tuple(map(int, re.findall(r"\d+", parts[2])))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.strip("[]()").split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f'"{text}" is not like 0.485,0.456,0.406') from None


def check_destination(path: Path | None, arguments: argparse.Namespace) -> None:
    """For a file that is written only after long work."""
    if path is None:
        return
    sources = [*model_files(arguments.model), *tensor_files.paths_in(arguments.input)] if path.exists() else []
    try:
        destinations.check_destination(path, sources)
    except OSError as error:
        raise TypeError(str(error)) from None


def check_kind(option: str, path: Path | None, *suffixes: str) -> None:
    """After an option, a wildcard such as *.onnx makes its first match the destination."""
    if path and path.is_file() and path.stat().st_size and path.suffix.lower() not in suffixes:
        raise TypeError(f'{option} would replace "{path}", which is not a {suffixes[0]} file; name the file to write')


def add_model(parser: argparse.ArgumentParser, required: bool = True) -> None:
    model = parser.add_argument(
        "model",
        metavar="MODEL",
        help="an .onnx, .tflite or .gguf file, a language model's folder, or hf://owner/repo/path",
    )
    model.required = required
    parser.add_argument(
        "-d", "--dim", action="append", default=[], type=_size, metavar="NAME=SIZE", help="pin a named dimension"
    )


def add_device(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--device", choices=("cpu", "gpu", "npu"), help="for a back end that has several")


def add_context(parser: argparse.ArgumentParser, backends: Sequence[str] = BACKENDS) -> None:
    group = parser.add_argument_group("where the model runs")
    group.add_argument("-b", "--backend", choices=backends, help="default: cpu, or the best for --device gpu")
    add_device(group)
    group.add_argument("-t", "--threads", type=at_least(1), metavar="N", help="default: one a core")
    group.add_argument("--precision", choices=PRECISIONS, default="model", help="default: the model's own")
    group.add_argument("--instruction-set", metavar="NAME", help=f"{', '.join(isa.NAMES)}; default: the best there is")
    group.add_argument("--no-fallback", action="store_true", help="fail rather than move a node to the CPU")


def add_inputs(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs", "Those that are not given are made up. After MODEL, a file needs no -i."
    )
    group.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]SOURCE",
        help=f"a {', '.join(tensor_files.READERS)} file, a folder of input_N.pb files, or JSON such as ids=[[1,2]]",
    )
    group.add_argument(
        "--shape", action="append", default=[], type=_shape, metavar="NAME=1x3x8", help="the shape of a made-up input"
    )
    _add_normalization(group)
    group.add_argument("--seed", type=at_least(0), default=0, metavar="N", help="for made-up inputs; default: 0")


def add_samples(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("samples", "Inputs like those that the model will meet.")
    kinds = ", ".join(tensor_files.READERS)
    text = f"a folder of {kinds} files, one such file, or JSON such as rate=16000 for every sample"
    group.add_argument("-i", "--input", action="append", default=[], metavar="[NAME=]SOURCE", help=text)
    _add_normalization(group)


def _add_normalization(group: argparse._ActionsContainer) -> None:
    for name, meaning in ("mean", "taken from"), ("std", "to divide"):
        default = getattr(Normalization, name)
        text = f"numbers {meaning} the channels of an image, whose pixels run from 0 to 1"
        group.add_argument(f"--{name}", type=_numbers, default=default, metavar="R,G,B", help=text)


def backend_options(arguments: argparse.Namespace) -> Options:
    given = {name: getattr(arguments, name) for name in ("device", "threads", "precision", "instruction_set")}
    return Options(**given, fallback=not arguments.no_fallback)


def default_backend(arguments: argparse.Namespace) -> BackendName:
    if arguments.device != "gpu":
        return "cpu"
    backend = create_context(**vars(backend_options(arguments))).backend
    note(f"Using the {backend} back end.")
    return backend


def context_from(arguments: argparse.Namespace, **changes: Any) -> MLContext:
    return create_context(**{"backend": arguments.backend, **vars(backend_options(arguments)), **changes})


def model_from(arguments: argparse.Namespace, extra_outputs: Sequence[str] = ()) -> Model:
    with progress("Loading the model"):
        return load(
            arguments.model, context_from(arguments), dimensions=dict(arguments.dim), extra_outputs=extra_outputs
        )


def feeds_from(arguments: argparse.Namespace, model: Model) -> dict[str, Any]:
    from webnn.tools.sample_inputs import sample_inputs  # It loads every operator, which `chat` does not need.

    normalization = Normalization(arguments.mean, arguments.std)
    given = tensor_files.read_inputs(arguments.input, model, normalization)
    if not arguments.shape and (start := start_of_text(model, given)):
        note("The tokens start a text, so the caches are empty.")
        given = start
    feeds = sample_inputs(model, given, dict(arguments.shape), arguments.seed)
    if made_up := [f"{printable(name)}: {type_of(array)}" for name, array in feeds.items() if name not in given]:
        note(f"Made up {', '.join(made_up[:4])}{f' and {len(made_up) - 4} more' if made_up[4:] else ''}.")
    return feeds


def start_of_text(model: Model, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """A decoder's inputs, if only its new tokens are given. Made-up caches and positions would spoil their logits."""
    caches, types = model._caches, model.signature.inputs
    if not caches.inputs or len(shape := np.shape(given.get("input_ids", 0))) != 2:
        return None
    usual = {"attention_mask": np.ones(shape), "position_ids": np.indices(shape)[1]}
    if any(name in caches.inputs or np.shape(array) != shape for name, array in given.items()):
        return None
    try:
        feeds = {name: usual[name].astype(types[name].dtype.numpy) for name in usual.keys() & types} | dict(given)
        model.signature.bind(feeds := caches.complete(feeds, {}))
    except TypeError:  # It has other inputs too, or its caches were pinned to a length.
        return None
    return feeds
