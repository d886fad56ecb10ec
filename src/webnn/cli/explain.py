"""Show where each node of a model would run, and why.

On "cpu", a second table gives the kernel of each heavy node, and why a faster method declined it.
The device need not be present. Where it is, the vendor's runtime is also asked which nodes it moves by itself.
"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, note, print_table, printable, progress
from webnn.importers import Origin
from webnn.tools.explain import EXPLAINED, explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_context(parser, EXPLAINED)
    parser.add_argument(
        "--limits", type=Path, metavar="FILE", help="for javascript: a browser's opSupportLimits(), as JSON"
    )
    parser.add_argument("--moved", action="store_true", help="list only the nodes that fall back")


def execute(arguments: argparse.Namespace) -> Status:
    limits = _read_json(arguments.limits) if arguments.limits else None
    with progress("Placing the nodes"):
        graph = Origin(arguments.model).read(dict(arguments.dim)).graph
        explanation, absence = explain(graph, arguments.backend, options.backend_options(arguments), limits)
    if absence:
        note(f"This follows from the lowering table alone, and the runtime may move more: {absence}")
    for sentence in explanation.unused_options:
        note(sentence)
    shown = explanation.moved if arguments.moved else explanation.placements
    kernels = () if arguments.moved else explanation.kernels
    if arguments.json:
        print(
            as_json(
                {
                    "backend": explanation.backend,
                    "nodes": list(map(dataclasses.asdict, shown)),
                    "kernels": list(map(dataclasses.asdict, kernels)),
                }
            )
        )
    else:
        print_table([placement.node, placement.place, placement.reason] for placement in shown)
        if kernels:
            print()
            print_table([choice.node, choice.kernel, choice.reasons] for choice in kernels)
        print(explanation.summary())
    if arguments.no_fallback and explanation.moved:
        note(f"--no-fallback forbids moving {printable(explanation.moved[0].node)}.")
        return Status.FAILURE
    return Status.SUCCESS


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TypeError(f'"{path}" is not JSON: {error}') from None
