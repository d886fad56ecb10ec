"""What the systems with shared libraries have in common, and the two objects of which a model's library is linked."""

from __future__ import annotations

import functools
from abc import abstractmethod
from typing import ClassVar, NamedTuple

from webnn.compiler.dsl import Index, Module, Pointer, Reg, foreign
from webnn.compiler.dsl.native import compile_object
from webnn.compiler.isa import Target, probing
from webnn.compiler.machine.bundle import Bundle
from webnn.compiler.machine.standalone import Weights, describe, emit_interface
from webnn.compiler.machine.standalone.memory import locked
from webnn.compiler.machine.system import MESSAGE_BYTES, SystemWithFiles
from webnn.ir.types import boolean, int32, int64, uint32

STACK_BYTES = 1 << 21
"""Of a worker."""
_DESCRIPTION, _KERNELS = "description", "kernels"
_PAGE = 1 << 12  # An image runs at any multiple of this.
_NO_KEY = -1


class SharedLibrary(SystemWithFiles):
    def call(self, name: str, *arguments: Index | Pointer) -> Reg:
        return foreign.call(self.k, name, *arguments)

    def call_int(self, name: str, *arguments: Index | Pointer) -> Reg:
        """For the functions that return a C `int`."""
        return self.call(name, *arguments).to(int32).to(int64)

    def description(self) -> Pointer:
        return foreign.linked(self.k, _DESCRIPTION)

    def kernel(self, word: Reg) -> Reg:
        return (foreign.linked(self.k, _KERNELS) + word).address

    # Each thread's message. The system frees it by a function of its own, so the library may be unloaded before.

    get_local: ClassVar[str]
    set_local: ClassVar[str]

    @abstractmethod
    def new_key(self) -> Reg:
        """For a value of each thread's own, which is freed when the thread ends. Gives -1 if there are no more."""

    def message_buffer(self) -> Reg:
        k, buffer = self.k, self.k.variable(0)
        key_plus_one, lock = (foreign.private_words(k, name, 1) for name in ("message_key", "message_lock"))
        with k.when(key_plus_one.acquire().eq(0)), locked(self, lock), k.when(key_plus_one.acquire().eq(0)):
            key_plus_one.release(self.new_key() + 1)
        key = key_plus_one.acquire() - 1
        with k.when(key.ne(_NO_KEY)):
            buffer.value = self.call(self.get_local, key)
            with k.when(buffer.value.eq(0)):
                buffer.value = self.allocate(k.index(MESSAGE_BYTES))
                with k.when(buffer.value.ne(0)):
                    k.pointer(buffer.value, int64)[0] = 0
                    self.call(self.set_local, key, buffer.value)
        return buffer.value

    # The processor

    def reports_feature(self, name: str) -> Reg:
        """Where a processor cannot be asked, the system knows."""
        raise NotImplementedError

    def has_feature(self, number: Reg) -> Reg:
        k, found = self.k, self.k.variable(self.k.constant(False, boolean))
        if probing.has_cpuid(k.target):
            bits = k.table([word for bit in probing.CPUID_BITS.values() for word in bit], int64)
            *place, saved_state = (bits[number * len(probing.CpuidBit._fields) + n] for n in range(5))
            with k.when(self._cpuid_says(*place)):
                found.value = (self._saved_state() & saved_state).eq(saved_state)
        else:
            for case in k.switch(number, [probing.FEATURES.index(name) for name in probing.LINUX_CAPABILITIES]):
                if case is not None:
                    found.value = self.reports_feature(probing.FEATURES[case])
        return found.value

    def _cpuid_says(self, *place: Index) -> Reg:
        k, registers = self.k, self.k.stack(uint32, 3)
        leaf, subleaf, register, bit = map(k.index, place)
        foreign.define_code(k.module, "cpuid", probing.cpuid_function(k.target))

        def ask(leaf: Reg, register: Index) -> Reg:
            registers[0], registers[2] = leaf.to(uint32), subleaf.to(uint32)
            k.call(foreign.symbol(k, "cpuid").address, registers)
            return registers[register].to(int64)

        has_leaf = ask(leaf & 1 << 31, 0) >= leaf
        return has_leaf & (ask(leaf, register) >> bit & 1).ne(0)

    def _saved_state(self) -> Reg:
        k, state = self.k, self.k.variable(0)
        foreign.define_code(k.module, "saved_state", probing.READ_SAVED_STATE)
        with k.when(self._cpuid_says(*probing.CAN_READ_SAVED_STATE[:4])):
            state.value = k.call(foreign.symbol(k, "saved_state").address)
        return state.value


class HostObject(NamedTuple):
    code: bytes
    exports: list[str]
    imports: list[str]


@functools.lru_cache(8)
def host_object(system: type[SharedLibrary], target: Target, prefix: str) -> HostObject:
    module = Module(target)
    exports = emit_interface(module, system, prefix)
    foreign.export_only(module, exports)
    imports = foreign.imports_of(module)
    if taken := set(exports) & set(imports):
        raise TypeError(f"with this name, the library would define {min(taken)}, which it needs from the system")
    return HostObject(compile_object(module.source(), target), exports, imports)


def model_object(bundle: Bundle, weights: Weights, weights_name: str, target: Target) -> bytes:
    """The kernels, which are linked already, and the description."""
    code, starts = bytearray(), dict[int, int]()
    for program in bundle.programs:
        code += bytes(-len(code) % _PAGE)
        starts[id(program)] = len(code)
        code += program.image.code
    description = describe(
        bundle, weights, lambda program, name: starts[id(program)] + program.image.symbols[name], weights_name
    )
    module = Module(target)
    foreign.define_code(module, _KERNELS, bytes(code) or b"\0", _PAGE)
    foreign.define_data(module, _DESCRIPTION, description)
    return compile_object(module.source(), target)
