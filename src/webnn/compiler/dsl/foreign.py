"""What code needs if a system's linker, not `linker.py`, makes a library of it: symbols outside its own module."""

from __future__ import annotations

from collections.abc import Sequence

from webnn.compiler.dsl.emitter import BaseModule, Emitter, Index, Pointer, Reg
from webnn.ir.types import int64, uint8

_ESCAPED = [f"\\{byte:02X}" for byte in range(256)]


def symbol(k: Emitter, name: str) -> Pointer:
    """Something that this module defines, or has declared."""
    return Pointer(k, f"@{name}", uint8, 0)


def linked(k: Emitter, name: str) -> Pointer:
    """Something that another module of the same library defines."""
    k.module.declarations[name] = f"@{name} = external hidden constant i8"
    return symbol(k, name)


def imported(k: Emitter, name: str) -> Reg:
    """The address of a function of the system's, whose parameters and result are integers or pointers."""
    storage = "dllimport " if k.target.platform == "win32" else ""
    k.module.declarations[name] = f"declare {storage}i64 @{name}()"
    return symbol(k, name).address


def call(k: Emitter, name: str, *arguments: Index | Pointer) -> Reg:
    """Of a narrower result than int64, only the low bits mean anything."""
    return k.call(imported(k, name), *arguments)


def imports_of(module: BaseModule) -> list[str]:
    declared = (name for name, text in module.declarations.items() if text.startswith("declare "))
    return sorted(name for name in declared if not name.startswith("llvm."))


def private_words(k: Emitter, name: str, count: int) -> Pointer:
    """Zeros at first, which the library may write to."""
    k.module.declarations[name] = f"@{name} = internal global [{count} x i64] zeroinitializer, align 8"
    return symbol(k, name).of(int64)


def define_data(module: BaseModule, name: str, data: bytes) -> None:
    module.declarations[name] = f"@{name} = hidden constant {_array(data)}, align 64"


def define_table(module: BaseModule, name: str, functions: Sequence[str], parameters: int) -> None:
    """The addresses of functions that other modules of the same library define."""
    for function in functions:
        module.declarations[function] = f"declare hidden i64 @{function}({', '.join(['i64'] * parameters)})"
    addresses = ", ".join(f"ptr @{function}" for function in functions)
    module.declarations[name] = f"@{name} = hidden constant [{len(functions)} x ptr] [{addresses}]"


def define_code(module: BaseModule, name: str, code: bytes, alignment: int = 16) -> None:
    """A function that is machine code already."""
    body = "{\nunreachable\n}"
    module.declarations[name] = f"define hidden void @{name}() naked align {alignment} prologue {_array(code)} {body}"


def export_only(module: BaseModule, names: list[str]) -> None:
    for name in module.functions.keys() - names:
        module.functions[name] = module.functions[name].replace("define dso_local ", "define hidden ", 1)


def _array(data: bytes) -> str:
    return f'[{len(data)} x i8] c"{"".join(map(_ESCAPED.__getitem__, data))}"'
