"""Generates the step machine: the code that runs a program's instructions and shares its steps between threads."""

from collections.abc import Callable

from webnn.compiler.dsl import Emitter, Module
from webnn.compiler.dsl.linker import link
from webnn.compiler.dsl.native import Compilation
from webnn.compiler.isa import Target
from webnn.compiler.machine.cpython import CPython
from webnn.compiler.machine.host import Host
from webnn.compiler.machine.stealing import emit_worker
from webnn.compiler.machine.steps import emit_dispatch
from webnn.concurrency import Crew
from webnn.ir.types import int64
from webnn.runtime.library import Image


def compile_machine(
    target: Target, host: type[Host] = CPython, meanwhile: Callable[[], object] = lambda: None
) -> Image:
    """It exports `dispatch`, `work(pool, seat)` for each of a pool's threads, and whatever the host adds.

    `meanwhile` is called while LLVM is at work on another thread.
    """
    module = Module(target)
    emit_dispatch(host(k := Emitter(module, "dispatch", 2)))
    k.close()
    emit_worker(host(k := Emitter(module, "work", 2)), k.pointer(k.parameters[0], int64), k.parameters[1])
    k.close()
    host.emit_exports(module)
    compilation = Compilation(module.source(), target)
    with Crew() as crew:
        crew.add(compilation.run)
        meanwhile()
        crew.finish()
    return link(compilation.take())
