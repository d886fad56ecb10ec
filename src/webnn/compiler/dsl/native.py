"""From LLVM IR to machine code, as an ELF object on every system."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from webnn.compiler.isa import Target, is_native


@cache
def _machine(target: Target) -> Any:
    if is_native(target):  # Far cheaper than all of them.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    features = target.llvm_features
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.llvm_cpu,
        features=",".join(f"+{feature}" for feature in sorted(features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def _attributes(target: Target) -> str:
    """Those of every function. Windows extends a stack only a page at a time, hence the probes."""
    settings = {
        "probe-stack": "inline-asm",
        "tune-cpu": llvm.get_host_cpu_name() if is_native(target) else "generic",
        "prefer-vector-width": 8 * target.vector_bytes,
        "min-legal-vector-width": 512,
        "frame-pointer": target.frame_pointer,
    }
    flags = ["nounwind", "noinline", '"no-builtins"', *(["noredzone"] if target.convention == "win64cc" else [])]
    return " ".join([*flags, *(f'"{name}"="{value}"' for name, value in settings.items())])


@cache
def _pass_builder(target: Target) -> Any:
    """Kept for good, because each one leaks."""
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=2))


@contextmanager
def _optimized(source: str, target: Target) -> Iterator[Any]:
    """The emitter has already shared and hoisted what it can, so a few cheap passes do as well as a full pipeline."""
    machine, source = _machine(target), f"{source}\nattributes #0 = {{ {_attributes(target)} }}"
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, _pass_builder(target))
        yield module


def compile_object(source: str, target: Target) -> bytes:
    with _optimized(source, target) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(source: str, target: Target) -> str:
    with _optimized(source, target) as module:
        return str(_machine(target).emit_assembly(module))
