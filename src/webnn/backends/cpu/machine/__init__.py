"""Generates the step machine: the code that runs a program's instructions and shares its steps between threads."""

from webnn.backends.cpu.dsl import Module
from webnn.backends.cpu.dsl.native import compile_object
from webnn.backends.cpu.linker import link
from webnn.backends.cpu.machine.cpython import CPython
from webnn.backends.cpu.machine.host import Host
from webnn.backends.cpu.machine.stealing import emit_worker
from webnn.backends.cpu.machine.steps import emit_dispatch
from webnn.backends.cpu.runtime.library import Image
from webnn.backends.cpu.target import Target


def compile_machine(target: Target, host: type[Host] = CPython) -> Image:
    """It exports `dispatch`, `work(pool, seat)` for each of a pool's threads, and whatever the host adds."""
    module = Module(target)
    emit_dispatch(module, host)
    emit_worker(module, host)
    host.emit_exports(module)
    return link(compile_object(module.source(), target))
