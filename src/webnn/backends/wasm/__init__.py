"""A model as WebAssembly, with its weights, an ES module that loads it, the module's types, and a page."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from webnn.backends.bundling import Request, bundle_of_graph
from webnn.backends.exporting import Exported
from webnn.backends.javascript.templates import common_fields, filled, members, url_of, write_page, write_text
from webnn.backends.javascript.writer import size, string
from webnn.backends.library.linking import find_zig
from webnn.backends.wasm import linking
from webnn.backends.wasm.typescript import declarations
from webnn.compiler.isa import Target
from webnn.compiler.isa.wasm import MOST_BYTES, TARGETS
from webnn.compiler.machine.bundle import Bundle, Declared
from webnn.compiler.machine.standalone import MOST_AXES, TYPE_CODES, Status, Weights
from webnn.compiler.machine.standalone.records import Tensor
from webnn.compiler.planning.footprint import check_bytes
from webnn.ir import Array, Dim, dims
from webnn.options import MAX_THREADS

_ERRORS = {
    Status.BAD_ARGUMENT: "TypeError",
    Status.BAD_INPUT: "TypeError",
    Status.BAD_INDEX: "RangeError",
    Status.NO_MEMORY: "RangeError",
}
_CONSTANTS = {
    "PAGE_BYTES": linking.PAGE_BYTES,
    "MOST_PAGES": linking.MOST_PAGES,
    "STACK_BYTES": linking.STACK_BYTES,
    "TENSOR_WORDS": Tensor.WORDS,
    "MOST_AXES": MOST_AXES,
    "MOST_THREADS": MAX_THREADS,
}


def targets(target: str, instruction_sets: Sequence[str]) -> list[Target]:
    """Best first. By default there are all, and the module chooses as it loads."""
    find_zig()  # Before the long work.
    for name in instruction_sets:
        if name not in TARGETS:
            raise TypeError(f'{target} has no instruction set "{name}"; choose from {", ".join(TARGETS)}')
    return [each for name, each in TARGETS.items() if name in instruction_sets or not instruction_sets]


def write(bundle: Bundle, request: Request, folder: Path) -> None:
    module, *_ = _write_module(bundle, folder / f"{request.name}.mjs")
    write_text(module.with_suffix(".d.mts"), declarations(bundle))
    sample = request.samples[0] if request.samples else {}
    shapes = {name: array.shape for name, array in sample.items() if bundle.inputs[name].shape is None}
    write_page(module, has_webnn=False, sizes=_sizes_in(sample, bundle), shapes=shapes, feeds=bundle.entries[0].bound)


def write_fallback(model: Exported, module: Path) -> list[Path]:
    """For an export to JavaScript. Gives the files, the module first."""
    bundle = bundle_of_graph(model.graph, targets("wasm32", ()))
    return _write_module(replace(bundle, metadata=model.metadata), module)


def _write_module(bundle: Bundle, module: Path) -> list[Path]:
    code_file, weights_file, weights = module.with_suffix(".wasm"), module.with_suffix(".weights"), Weights(bundle)
    check_bytes(weights.size, 0, MOST_BYTES)  # Each variant fits, but they may differ in their weights.
    linked = linking.link(bundle, weights)
    code_file.write_bytes(linked.code)
    weights.write(weights_file)
    names = dims.names_in(bundle.input_sizes)
    text = filled(
        __name__,
        "loader.js",
        **common_fields(bundle.input_sizes, 0, bundle.metadata, weights_file),
        machine=filled(__name__, "machine.js"),
        instruction_sets=json.dumps([target.name for target in bundle.targets]),
        code_url=url_of(code_file),
        code_identity=string(linked.identity),
        inputs=_ports(bundle.inputs, names),
        outputs=_ports(bundle.outputs, names),
        unread=f"[{', '.join(map(string, sorted(bundle.unused_inputs)))}]",
        constants=json.dumps(_CONSTANTS | {"FIRST_PAGES": linked.pages}),
        type_codes=members({dtype: str(code) for dtype, code in TYPE_CODES.items()}),
        errors=f"[{', '.join(_ERRORS.get(status, 'Error') for status in Status)}]",
    )
    write_text(module, text)
    return [module, code_file, weights_file]


def _ports(ports: Mapping[str, Declared], known_names: frozenset[str] | set[str]) -> str:
    def axis(port: str, at: int, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        if dims.has_fresh_names(dim) and not known_names.issuperset(dims.names_in([dim])):
            return f"named({string(f'{port}.shape[{at}]')})"
        if dims.name_of(dim):
            return f"named({string(str(dim))})"
        names = sorted(dims.names_in([dim]))
        formula = f", size: (sizes) => {size(dim)}" if known_names.issuperset(names) else ""
        return f"{{text: {string(str(dim))}, names: [{', '.join(map(string, names))}]{formula}}}"

    def port(name: str, declared: Declared) -> str:
        sizes = ", ".join(axis(name, *each) for each in enumerate(declared.shape or ()))
        axes = "" if declared.shape is None else f", axes: [{sizes}]"
        return f"    {{name: {string(name)}, dataType: {string(declared.dtype)}{axes}}},\n"

    return "[\n" + "".join(port(*item) for item in ports.items()) + "  ]"


def _sizes_in(feeds: Mapping[str, Array], bundle: Bundle) -> dict[str, int]:
    shapes = ((declared.shape or (), feeds[name].shape) for name, declared in bundle.inputs.items() if name in feeds)
    return {str(dim): length for shape, given in shapes for dim, length in zip(shape, given) if dims.name_of(dim)}
