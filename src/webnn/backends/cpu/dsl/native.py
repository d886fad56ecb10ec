"""From LLVM IR to machine code, and from machine code to addresses that can be called."""

from __future__ import annotations

import re
import struct
from functools import cache
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm

if TYPE_CHECKING:
    from webnn.backends.cpu.target import Target

LLVM_VERSION = llvm.llvm_version_info


@cache
def host_triple() -> str:
    return str(llvm.get_process_triple())


@cache
def host_processor() -> str:
    return str(llvm.get_host_cpu_name())


@cache
def host_features() -> frozenset[str]:
    try:
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    except RuntimeError:
        return frozenset()


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> Any:
    _initialize()
    # The linker in LLVM's JIT handles ELF far better than COFF.
    triple = f"{target.triple}-elf" if "windows" in target.triple else target.triple
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu="x86-64" if target.is_x86 else "generic",
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _compiler(target: Target) -> tuple[Any, Any]:
    """Kept for good, because each pass builder leaks."""
    machine = _machine(target)
    return machine, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))


def _optimized(source: str, target: Target) -> Any:
    """The emitter has already shared and hoisted what it can, so a few cheap passes do as well as a full pipeline."""
    machine, pass_builder = _compiler(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, pass_builder)
    return module


def compile_object(source: str, target: Target) -> bytes:
    code = bytes(_compiler(target)[0].emit_object(_optimized(source, target)))
    if missing := unresolved_symbols(code):
        raise AssertionError(f"generated code calls {', '.join(missing)}, which nothing provides")
    return code


def assembly(source: str, target: Target) -> str:
    return str(_compiler(target)[0].emit_assembly(_optimized(source, target)))


def unresolved_symbols(code: bytes) -> list[str]:
    """LLVM turns what a processor lacks into library calls, and links a missing one in silence, as address 0."""
    if code.startswith(b"\x7fELF"):
        (table,), (count,) = struct.unpack_from("<Q", code, 0x28), struct.unpack_from("<H", code, 0x3C)
        sections = [struct.unpack_from("<4xI16xQQI", code, table + 64 * index) for index in range(count)]
        start, size, strings = next((at, size, sections[link][1]) for kind, at, size, link in sections if kind == 2)
        symbols = struct.iter_unpack("<I2xH16x", code[start : start + size])
    else:  # Mach-O
        at = 32
        while (command := struct.unpack_from("<II", code, at))[0] != 2:
            at += command[1]
        start, count, strings = struct.unpack_from("<III", code, at + 8)
        symbols = struct.iter_unpack("<IxB10x", code[start : start + 16 * count])
    text = re.compile(rb"[^\0]*")
    names = (text.findall(code, strings + name, strings + name + 256)[0] for name, section in symbols if not section)
    return [name.decode() for name in names if name]


class Library:
    """Machine code in executable memory, for as long as this object lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        machine = _machine(target)
        # In the global context: the cycle collector could dispose of a private one before the engine.
        empty = llvm.parse_assembly("")
        empty.triple = machine.triple
        self._engine = llvm.create_mcjit_compiler(empty, machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        address = int(self._engine.get_global_value_address(symbol))
        assert address, f"{symbol} was not compiled"
        return address
