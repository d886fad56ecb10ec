"""Fills in the header, the example and the loader. A name from the model's file appears in them only as a string."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from webnn.backends.bundling import Request
from webnn.compiler.machine.bundle import Bundle, Declared
from webnn.compiler.machine.standalone import MOST_AXES, TYPE_CODES
from webnn.ir import Array, DataType, dims

_MOST_SPELLED = 256
"""Integers of a sample are written out if they are so few, since they tend to be sizes, indices or settings."""
_C_FLOATS = {DataType.float32: "float", DataType.float64: "double"}


def example_name(name: str) -> str:
    return "example.c" if name == "model" else f"{name}_example.c"


def header(bundle: Bundle, name: str) -> str:
    sides = {"input": bundle.inputs, "output": bundle.outputs}
    listing = [
        f"//     {side} {index}: {_comment(port, declared)}"
        for side, ports in sides.items()
        for index, (port, declared) in enumerate(ports.items())
    ]
    return _c_source(
        "model.h",
        name,
        listing="\n".join(listing),
        input_count=str(len(bundle.inputs)),
        output_count=str(len(bundle.outputs)),
        max_rank=str(MOST_AXES),
        types=",\n".join(f"    {_type_name(name, dtype)} = {code}" for dtype, code in TYPE_CODES.items()),
    )


def example(bundle: Bundle, request: Request, command: str) -> str:
    feeds = request.samples[0] if request.samples else {}
    bound = {name for entry in bundle.entries for name in entry.bound}
    statements, tensors = [], []
    for index, (name, declared) in enumerate(bundle.inputs.items()):
        tensor = "NULL, 0, 0, {0}"
        if (array := feeds.get(name)) is not None:
            statements += _c_array(f"input_{index}", array, declared.dtype, is_exact=name in bound)
            shape = ", ".join(map(str, array.shape)) or "0"
            tensor = f"input_{index}, {_type_name(request.name, declared.dtype)}, {array.ndim}, {{{shape}}}"
        tensors.append(f"    {{{tensor}}},  // {_comment(name, declared)}")
    if tensors:
        statements += [f"{request.name}_tensor inputs[] = {{", *tensors, "};"]
    else:
        statements.append(f"{request.name}_tensor *inputs = NULL;")
    return _c_source("example.c", request.name, command=command, inputs="\n".join(f"    {s}" for s in statements))


def loader(bundle: Bundle, name: str, library: str) -> str:
    values = {
        "_NAME": name,
        "_LIBRARY": library,
        "_TYPE_NAMES": {code: dtype.value for dtype, code in TYPE_CODES.items()},
        "_UNUSED_INPUTS": sorted(map(str, bundle.unused_inputs)),
        "_METADATA": {str(key): str(text) for key, text in bundle.metadata.items()},
    }
    assignment = re.compile(rf"^({'|'.join(values)})\b(.*?) = .*$", re.MULTILINE)
    return assignment.sub(lambda match: f"{match[1]}{match[2]} = {values[match[1]]!a}", _template("loader.py"))


def _template(file: str) -> str:
    return (files(__package__) / file).read_text("utf-8")


def _c_source(file: str, name: str, **parts: str) -> str:
    prefixes: Mapping[str, str] = {"model": name, "MODEL": name.upper()}
    text = re.sub(r"\b(model|MODEL)(?=_|\.h\b)", lambda match: prefixes[match[1]], _template(file))
    return re.sub(r"@@(\w+)", lambda match: parts[match[1]], text)


def _comment(name: str, declared: Declared) -> str:
    """Escaped, so that it stays on its line."""
    sizes = ["..."] if declared.shape is None else ["?" if dims.has_fresh_names(s) else str(s) for s in declared.shape]
    return f"{json.dumps(name)}, {declared.dtype}[{json.dumps(', '.join(sizes))[1:-1]}]".replace("??", "? ?")


def _type_name(name: str, dtype: DataType) -> str:
    return f"{name.upper()}_{dtype.value.upper()}"


def _c_array(variable: str, array: Array, dtype: DataType, is_exact: bool) -> list[str]:
    """Static, since it may be large. Floats that C lacks, or that must be exact, are their bits."""
    count, is_plain_float = max(array.size, 1), dtype in _C_FLOATS and not is_exact
    is_signed = dtype.is_integer and dtype.is_signed and dtype.bits >= 8
    integer = np.dtype(f"{'int' if is_signed else 'uint'}{8 * dtype.itemsize}")
    declaration = f"static {_C_FLOATS[dtype] if is_plain_float else f'{integer}_t'} {variable}[{count}]"
    if is_exact or (not dtype.is_float and 0 < array.size <= _MOST_SPELLED):
        numbers = ", ".join(map(_c_integer, array.reshape(-1).view(integer).tolist()))
        return [f"{declaration} = {{{numbers or 0}}};"]
    value = "(float)(at % 17) / 8 - 1" if is_plain_float else np.ones(1, dtype.numpy).view(integer)[0]
    return [f"{declaration};", f"for (int64_t at = 0; at < {count}; at++) {variable}[at] = {value};"]


def _c_integer(number: int) -> str:
    if number == -(2**63):
        return "INT64_MIN"
    return f"{number}u" if number >= 2**63 else str(number)
