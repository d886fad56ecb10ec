"""Compile a model into a C library or WebAssembly that needs nothing else."""

import argparse
from pathlib import Path

from webnn.api.context import create_context
from webnn.api.model import load
from webnn.cli import options
from webnn.cli.reporting import Status, as_json, note, printable, progress
from webnn.compiler.isa.platforms import PLATFORMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FOLDER", help="where the files go")
    parser.add_argument("--target", choices=[*PLATFORMS, "wasm32"], help="default: this machine's system")
    parser.add_argument(
        "--instruction-set",
        action="append",
        default=[],
        metavar="NAME",
        help='"native" is this processor\'s; of several, the library runs the best; default: what nearly all have',
    )
    parser.add_argument("--precision", choices=options.PRECISIONS, default="model", help="default: the model's own")
    parser.add_argument("--name", default="model", help="of the files and the C functions; default: model")
    parser.add_argument(
        "--sample",
        action="append",
        default=[],
        metavar="SOURCE",
        help="all the inputs of one more run, as -i takes them; each sample adds the variant that it chooses",
    )
    options.add_inputs(parser)


def execute(arguments: argparse.Namespace) -> Status:
    from webnn.tools.compiling import compile

    with progress("Compiling the model"):
        model = load(arguments.model, create_context("reference"), dimensions=dict(arguments.dim))
        samples = [options.feeds_from(arguments, model)] if arguments.input or arguments.shape else []
        for source in arguments.sample:
            alone = argparse.Namespace(**{**vars(arguments), "input": [source], "shape": []})
            samples.append(options.feeds_from(alone, model))
        written = compile(
            model,
            arguments.output,
            target=arguments.target,
            instruction_set=arguments.instruction_set,
            samples=samples,
            precision=arguments.precision,
            name=arguments.name,
        )
    if not (arguments.target or arguments.instruction_set):
        note("The library suits nearly all machines of this kind. With --instruction-set native it may be faster here.")
    files = list(map(str, written))
    print(as_json({"files": files}) if arguments.json else "\n".join(map(printable, files)))
    return Status.SUCCESS
