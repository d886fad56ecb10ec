"""Emits the mapping of a weights file, on systems that have files."""

from __future__ import annotations

from webnn.compiler.dsl import Reg
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.checking import check_length, check_weights
from webnn.compiler.machine.standalone.messages import append_text, fail_if
from webnn.compiler.machine.standalone.records import NONE, Model, Status
from webnn.compiler.machine.standalone.routines import description_of, return_if, routine
from webnn.compiler.machine.system import PATH_BYTES, SystemWithFiles
from webnn.ir.types import uint8


@routine
def map_weights(system: SystemWithFiles, model: Model, path: Reg) -> Reg:
    """Without a path, it takes the file beside the library."""
    k = system.k
    with k.when(path.ne(0)):
        k.ret(_map(system, model, path))
    buffer = memory.needed(memory.allocate_zeros(system, PATH_BYTES))
    own, name = k.pointer(buffer, uint8), k.variable(buffer)
    system.write_own_path(own)
    for at in k.loop(PATH_BYTES - 1):
        k.leave_if(own[at].eq(0))
        name.value = k.select(system.is_separator(own[at]), buffer + at + 1, name.value)
    append_text(system, name.value, buffer + (PATH_BYTES - 1), description_of(system).weights_name)
    status = _map(system, model, buffer)
    memory.free(system, buffer)
    return status


@routine
def _map(system: SystemWithFiles, model: Model, path: Reg) -> None:
    model.file = system.open(path)
    fail_if(system, model.file.eq(NONE), Status.BAD_WEIGHTS, 'cannot open the weights file "{text}"', path)
    model.stamp, count = system.stamp(model.file), system.length(model.file)
    check_length(system, count)
    model.weights = system.map(model.file, count)
    fail_if(system, model.weights.eq(0), Status.NO_MEMORY, "there is not enough memory to map {} bytes", count)


@routine
def check_unchanged(system: SystemWithFiles, model: Model) -> None:
    """For a write that the guard missed, such as another machine's. To read a mapping beyond its file is to crash."""
    k = system.k
    return_if(model.file.eq(NONE))
    stamp = system.stamp(model.file)
    return_if(stamp.eq(model.stamp))
    is_whole = system.length(model.file).eq(description_of(system).weights_bytes)
    with k.when(is_whole | model.is_copy.acquire().ne(0)), k.when(check_weights(system, model).eq(Status.OK)):
        model.stamp = stamp
        k.ret(Status.OK)
    fail_if(system, True, Status.BAD_WEIGHTS, "the weights file has been overwritten since the model was created")


def unmap_weights(system: SystemWithFiles, model: Model) -> None:
    with system.k.when(model.file.ne(NONE) & model.weights.ne(0)):
        system.unmap(model.weights, description_of(system).weights_bytes)
    for file in model.file, model.lease:
        with system.k.when(file.ne(NONE)):
            system.close(file)
