"""Generates the step machine: the code that runs a program's instructions and shares its steps between threads."""

from webnn.compiler.dsl import Module
from webnn.compiler.dsl.linker import link
from webnn.compiler.dsl.native import compile_object
from webnn.compiler.isa import Target
from webnn.compiler.machine.cpython import CPython
from webnn.compiler.machine.host import Host
from webnn.compiler.machine.stealing import emit_worker
from webnn.compiler.machine.steps import emit_dispatch
from webnn.runtime.library import Image


def compile_machine(target: Target, host: type[Host] = CPython) -> Image:
    """It exports `dispatch`, `work(pool, seat)` for each of a pool's threads, and whatever the host adds."""
    module = Module(target)
    emit_dispatch(module, host)
    emit_worker(module, host)
    host.emit_exports(module)
    return link(compile_object(module.source(), target))
