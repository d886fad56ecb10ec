"""The system under a model in WebAssembly: the JavaScript in `backends/wasm/`, which gives it memory and threads."""

from __future__ import annotations

from collections.abc import Sequence

from webnn.compiler.dsl import Emitter, Module, Pointer, Reg, foreign
from webnn.compiler.isa import Target, wasm
from webnn.compiler.machine.system import MESSAGE_BYTES, System
from webnn.ir.types import float32, int32, int64, uint8, uint32

IMPORTS = ("allocate", "deallocate", "startThread", "clock")
"""The functions of int64 words that JavaScript provides."""
DESCRIPTION = "description"
"""The word in which JavaScript puts the description's address. It is stored compressed, since it is mostly zeros."""
IS_FUSED = "is_fused"
_WITHOUT_TIMEOUT = "i64 -1"


class WebAssembly(System):
    """Only one thread of a page calls the model. It may not wait, so it spins."""

    most_bytes = wasm.MOST_BYTES

    def _imported(self, name: str, *arguments: Reg) -> Reg:
        assert name in IMPORTS
        return self.k.intrinsic(name, int64, 1, *arguments, pure=False)

    def description(self) -> Pointer:
        return self.k.pointer(self.k.exported_words(DESCRIPTION, 1)[0], uint8)

    def kernel(self, word: Reg) -> Reg:
        return foreign.linked(self.k, "kernels").of(uint32)[word].to(int64)

    def allocate(self, count: Reg) -> Reg:
        return self._imported("allocate", count)

    def free(self, address: Reg) -> None:
        self._imported("deallocate", address)

    def message_buffer(self) -> Reg:
        return foreign.private_words(self.k, "message", MESSAGE_BYTES // int64.itemsize).address

    def cores(self) -> Reg:
        return self.k.index(1)  # JavaScript always says how many threads it has started.

    def start_thread(self, worker: Reg) -> Reg:
        return self._imported("startThread", worker)

    def join(self, thread: Reg) -> None:
        """JavaScript ends the threads, and drops the model's whole memory with them."""

    def new_semaphore(self) -> Reg:
        semaphore = self.allocate(self.k.index(int64.itemsize))
        with self.k.when(semaphore.ne(0)):
            self.k.pointer(semaphore, int64)[0] = 0
        return semaphore

    def free_semaphore(self, semaphore: Reg) -> None:
        self.free(semaphore)

    def wait(self, semaphore: Reg) -> None:
        k, count = self.k, self.k.pointer(semaphore, int64)
        with k.forever():
            k.leave_if(count.acquire() > 0)
            k.intrinsic(wasm.WAIT_WHILE_EQUAL, int32, 1, count, "i64 0", _WITHOUT_TIMEOUT, pure=False)
        count.atomically("add", -1)

    def wake(self, semaphore: Reg) -> None:
        count = self.k.pointer(semaphore, int64)
        count.atomically("add", 1)
        self.k.intrinsic(wasm.NOTIFY, int32, 1, count, "i32 1", pure=False)

    def nap(self) -> None:
        return

    def clock(self) -> Reg:
        return self._imported("clock")


def particulars(target: Target, kernels: Sequence[str]) -> str:
    """The IR that differs between modules, beside their programs. A kernel's word is its place in `kernels`."""
    module = Module(target)
    foreign.define_table(module, "kernels", kernels, parameters=4)
    _emit_fusion_test(Emitter(module, IS_FUSED, 1))
    return module.source()


def _emit_fusion_test(k: Emitter) -> None:
    """Whether `fma` keeps its promise in this engine. The argument is 1, which keeps anyone from folding it."""
    one = k.parameters[0].to(float32)
    k.ret(k.fma(one + 2.0**-13, one - 2.0**-13, -one).ne(0))
    k.close()
