"""From LLVM IR to machine code, as an ELF object on every system but WebAssembly."""

from __future__ import annotations

import weakref
from collections import deque
from contextlib import ExitStack
from ctypes import string_at
from functools import cache, lru_cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from webnn.compiler.isa import Target, is_native
from webnn.concurrency import crew_size

_USES_OF_A_PASS_BUILDER = 1000
_uses = count()


def _new_machine(target: Target) -> Any:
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
        reloc=target.relocation_model,
        codemodel="small",
    )


_machine = cache(_new_machine)


@cache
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


def settings_of(target: Target) -> str:
    """All that decides the code, beside the IR and the version of LLVM."""
    return repr((target.triple, target.llvm_cpu, sorted(target.llvm_features), _attributes(target)))


@lru_cache(maxsize=4)
def _pass_builder(target: Target, generation: int) -> Any:
    """Each one leaks, but one that was kept for good would grow slower with every use."""
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=2))


def _optimized(source: str, target: Target, owner: ExitStack) -> Any:
    """The emitter has already shared and hoisted what it can, so a few cheap passes do as well as a full pipeline."""
    machine, source = _machine(target), f"{source}\nattributes #0 = {{ {_attributes(target)} }}"
    module = owner.enter_context(llvm.parse_assembly(source, owner.enter_context(llvm.create_context())))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, _pass_builder(target, next(_uses) // _USES_OF_A_PASS_BUILDER))
    return module


@cache
def _idle_machines(target: Target) -> deque[Any]:
    """For a crew and one more thread. A machine costs little until it is used, so the last used goes first."""
    return deque(_new_machine(target) for _ in range(crew_size() + 1))


class Compilation:
    """A module on its way to an object file. Several may `run` at once, on any threads.

    llvmlite holds one lock around every call. LLVM needs none where threads share neither a context nor a target
    machine, so `run` calls the function behind that lock.
    """

    def __init__(self, source: str, target: Target) -> None:
        with ExitStack() as owner:
            self._module = _optimized(source, target, owner)
            self._error = owner.enter_context(ffi.OutputString())
            self._owner = owner.pop_all()
        # Left to itself, the garbage collector might free the context before its module.
        weakref.finalize(self, self._owner.close).atexit = False
        self._target, self._machines = target, _idle_machines(target)
        self._buffer, self.is_done = None, False

    def run(self) -> None:
        try:
            machine = self._machines.pop()
        except IndexError:
            machine = _new_machine(self._target)
        self._buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, self._module, True, self._error)
        self._machines.append(machine)
        self.is_done = True

    def take(self) -> bytes:
        """The object file, once, after `run`."""
        with self._owner:
            if not self._buffer:
                raise RuntimeError(str(self._error))
            self._owner.callback(ffi.lib.LLVMPY_DisposeMemoryBuffer, self._buffer)
            return string_at(ffi.lib.LLVMPY_GetBufferStart(self._buffer), ffi.lib.LLVMPY_GetBufferSize(self._buffer))


def compile_object(source: str, target: Target) -> bytes:
    compilation = Compilation(source, target)
    compilation.run()
    return compilation.take()


def assembly(source: str, target: Target) -> str:
    with ExitStack() as owner:
        return str(_machine(target).emit_assembly(_optimized(source, target, owner)))
