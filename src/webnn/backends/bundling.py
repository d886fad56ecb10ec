"""What the writers of standalone models are given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from webnn import progress
from webnn.compiler.isa import Target
from webnn.compiler.machine.bundle import Bundle, Declared, Entry
from webnn.compiler.pipeline import compile_program
from webnn.concurrency import COMPILING
from webnn.ir import Array, Graph, Signature
from webnn.options import Options, Precision
from webnn.runtime.program import Program


@dataclass(frozen=True)
class Request:
    target: str
    name: str
    """Of the files, and before the names of the functions."""
    samples: Sequence[Mapping[str, Array]]
    """Inputs that the model takes, for an example to run on. There are none if none could be made up."""


def program_for(graph: Graph, target: Target, precision: Precision, cache_in_place: bool = False) -> Program:
    with progress.shown(f"Compiling for {target.name}"), COMPILING:
        return compile_program(graph, target, Options(precision=precision, cache_in_place=cache_in_place))


def bundle_of_graph(graph: Graph, targets: Sequence[Target], precision: Precision = "model") -> Bundle:
    """Its caller sees every input and output, and nothing is carried from run to run."""
    signature = Signature.of(graph)
    return Bundle(
        {name: Declared(type.dtype, type.shape) for name, type in signature.inputs.items()},
        {name: Declared(type.dtype, type.shape) for name, type in signature.outputs.items()},
        [Entry(target, program_for(graph, target, precision)) for target in targets],
    )
