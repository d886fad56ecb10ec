"""Writes the TypeScript declarations of a model's module."""

from collections.abc import Iterable

from webnn.backends.javascript.templates import ARRAY_TYPES, filled, members
from webnn.backends.javascript.writer import string
from webnn.compiler.machine.bundle import Bundle, Declared
from webnn.ir import DataType, dims

_RESULT_TYPES = ARRAY_TYPES | {DataType.float16: "Float16"}
_FEED_TYPES = ARRAY_TYPES | {DataType.float16: "Float16 | Uint16Array"}


def declarations(bundle: Bundle) -> str:
    feeds = [_member(name, each, f"Feed<{_FEED_TYPES[each.dtype]}>") for name, each in bundle.inputs.items()]
    feeds += [f"{string(name)}?: unknown" for name in sorted(bundle.unused_inputs)]
    results = [_member(name, each, f"Shaped<{_RESULT_TYPES[each.dtype]}>") for name, each in bundle.outputs.items()]
    names = dict.fromkeys(str(size) for size in bundle.input_sizes if dims.name_of(size))
    constructors = {dtype: f"{name}Constructor" for dtype, name in ARRAY_TYPES.items()}
    return filled(
        __package__,
        "types.d.mts",
        feeds=_interface(feeds),
        results=_interface(results),
        sizes=_interface(f"{string(name)}?: number" for name in names),
        instruction_sets=" | ".join(string(target.name) for target in bundle.targets),
        array_types=members(constructors | {DataType.float16: "{new (length: number | ArrayLike<number>): Float16}"}),
    )


def _member(name: str, declared: Declared, type: str) -> str:
    return f"{string(name)}{'?' if declared.is_optional or declared.is_held else ''}: {type}"


def _interface(lines: Iterable[str]) -> str:
    return "{\n" + "".join(f"  {line};\n" for line in lines) + "}"
