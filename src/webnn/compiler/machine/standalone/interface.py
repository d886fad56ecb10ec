"""Emits the functions that callers see. `backends/library/model.h` documents them."""

from __future__ import annotations

from collections.abc import Callable

from webnn.compiler.dsl import Emitter, Module, Reg
from webnn.compiler.machine.standalone import files, memory
from webnn.compiler.machine.standalone.checking import check_length, check_weights, emit_check_pieces
from webnn.compiler.machine.standalone.host import host_on
from webnn.compiler.machine.standalone.layout import WORD, Packed
from webnn.compiler.machine.standalone.messages import constant_text, fail_if
from webnn.compiler.machine.standalone.records import (
    IDLE_RUNS,
    NONE,
    SHELF_WORDS,
    Declaration,
    Edition,
    Model,
    Port,
    Run,
    State,
    Status,
    Tensor,
)
from webnn.compiler.machine.standalone.routines import (
    Body,
    check,
    description_of,
    emit_body,
    kinds_of_words,
    return_if,
    routine,
)
from webnn.compiler.machine.standalone.running import free_run, run_model
from webnn.compiler.machine.standalone.selection import choose_edition
from webnn.compiler.machine.standalone.state import copy_tensors, free_state, new_state
from webnn.compiler.machine.standalone.workers import end_workers, start_workers
from webnn.compiler.machine.system import System, SystemWithFiles
from webnn.ir.types import int64
from webnn.options import MAX_THREADS


def emit_interface(module: Module, system: type[System], prefix: str = "") -> list[str]:
    """Gives the names of the functions for callers. The module also gets two that only its own code refers to."""
    bodies: list[Body] = [create] if issubclass(system, SystemWithFiles) else []
    bodies += [create_from_memory, destroy, run, release, last_error, create_state, copy_state, destroy_state]
    bodies += [input_count, output_count, describe_input, describe_output]
    host_on(system).emit_exports(module)
    emit_check_pieces(module)
    for body in bodies:
        k = Emitter(module, prefix + body.__name__, len(kinds_of_words(body)))
        emit_body(body, system(k))
        k.close()
    return [prefix + body.__name__ for body in bodies]


def _require(system: System, **addresses: Reg) -> None:
    for name, address in addresses.items():
        fail_if(system, address.eq(0), Status.BAD_ARGUMENT, "{text} must not be null", constant_text(system.k, name))


def _cleared(system: System, result: Reg) -> None:
    _require(system, result=result)
    system.k.pointer(result, int64)[0] = 0


# Models


def create(system: SystemWithFiles, path: Reg, threads: Reg, result: Reg) -> Reg:
    return _create(system, threads, result, lambda model: files.map_weights(system, model, path))


def create_from_memory(system: System, weights: Reg, count: Reg, threads: Reg, result: Reg) -> Reg:
    return _create(system, threads, result, lambda model: _borrow_weights(system, model, weights, count))


@routine
def _borrow_weights(system: System, model: Model, weights: Reg, count: Reg) -> None:
    _require(system, weights=weights)
    check_length(system, count)
    model.weights = weights


def _create(system: System, threads: Reg, result: Reg, find_weights: Callable[[Model], Reg]) -> Reg:
    k = system.k
    check(_new_model(system, threads, result))
    model = Model(k.pointer(result, int64)[0])
    status = k.variable(find_weights(model))
    with k.when(status.value.eq(Status.OK)):
        status.value = _start(system, model)
    with k.when(status.value.ne(Status.OK)):
        _destroy(system, model)
        k.pointer(result, int64)[0] = 0
    return status.value


@routine
def _new_model(system: System, threads: Reg, result: Reg) -> None:
    k = system.k
    _cleared(system, result)
    problem = "the count of threads is {}, but must be from 0 to {}"
    fail_if(system, (threads < 0) | (threads > MAX_THREADS), Status.BAD_ARGUMENT, problem, threads, MAX_THREADS)
    edition = choose_edition(system)
    return_if(edition.eq(0), Status.BAD_PROCESSOR)
    words = description_of(system).all_outputs * SHELF_WORDS + Model.WORDS
    model = Model(memory.needed(memory.allocate_zeros(system, WORD * words)))
    model.edition, model.threads, model.file, model.lease = Edition(edition), threads, NONE, NONE
    with k.when(threads.eq(0)):
        model.threads = k.min(k.max(system.cores(), 1), MAX_THREADS)
    k.pointer(result, int64)[0] = model.address


@routine
def _start(system: System, model: Model) -> Reg:
    model.own_state = memory.needed(new_state(system, model))
    check(start_workers(system, model))
    return check_weights(system, model)


def destroy(system: System, model: Model) -> None:
    with system.k.when(model.address.ne(0)):
        _destroy(system, model)


@routine
def _destroy(system: System, model: Model) -> None:
    k = system.k
    with k.when(model.process[0].eq(system.process())):
        end_workers(system, model)
    free_state(system, State(model.own_state))
    for place in k.loop(IDLE_RUNS):
        free_run(system, Run(model.idle_runs[place]))
    for place in k.loop(description_of(system).all_outputs * SHELF_WORDS):
        memory.free(system, model.shelves[place])
    if isinstance(system, SystemWithFiles):
        files.unmap_weights(system, model)
    memory.free(system, model.address)


# Runs


def run(system: System, model: Model, state: State, inputs: Tensor, outputs: Tensor) -> Reg:
    k, description = system.k, description_of(system)
    _require(system, outputs=outputs.address)
    memory.zero(system, outputs.address, description.outputs.count * (WORD * Tensor.WORDS))
    _require(system, model=model.address)
    with k.when(description.inputs.count > 0):
        _require(system, inputs=inputs.address)
    with k.when(state.address.ne(0)):
        is_foreign = state.model.address.ne(model.address)
        fail_if(system, is_foreign, Status.BAD_ARGUMENT, "the state belongs to another model")
    check(start_workers(system, model))
    if isinstance(system, SystemWithFiles):
        check(files.check_unchanged(system, model))
    state = State(k.select(state.address.eq(0) & description.has_variables.ne(0), model.own_state, state.address))
    return run_model(system, model, state, inputs, outputs)


def release(system: System, model: Model, tensors: Tensor, count: Reg) -> None:
    with system.k.when(model.address.ne(0) & tensors.address.ne(0)):
        memory.release(system, model, tensors, count)


def last_error(system: System) -> Reg:
    buffer = system.message_buffer()
    return system.k.select(buffer.eq(0), constant_text(system.k, "there is not enough memory"), buffer)


# States


def create_state(system: System, model: Model, result: Reg) -> None:
    _cleared(system, result)
    _require(system, model=model.address)
    system.k.pointer(result, int64)[0] = memory.needed(new_state(system, model))


def copy_state(system: System, state: State, result: Reg) -> None:
    k = system.k
    _cleared(system, result)
    _require(system, state=state.address)
    copy = State(memory.needed(new_state(system, state.model)))
    with memory.locked(system, state.lock):
        status = copy_tensors(system, copy, state)
    with k.when(status.ne(Status.OK)):
        free_state(system, copy)
        k.ret(status)
    k.pointer(result, int64)[0] = copy.address


def destroy_state(system: System, state: State) -> None:
    free_state(system, state)


# Inputs and outputs


def input_count(system: System) -> Reg:
    return description_of(system).inputs.count


def output_count(system: System) -> Reg:
    return description_of(system).outputs.count


def describe_input(system: System, number: Reg, port: Port) -> None:
    _describe(system, description_of(system).inputs, number, port)


def describe_output(system: System, number: Reg, port: Port) -> None:
    _describe(system, description_of(system).outputs, number, port)


def _describe(system: System, declarations: Packed[Declaration], number: Reg, port: Port) -> None:
    _require(system, port=port.address)
    is_outside = (number < 0) | (number >= declarations.count)
    fail_if(system, is_outside, Status.BAD_ARGUMENT, "the index is {}, but there are {}", number, declarations.count)
    declared = declarations[number]
    port.clear()
    port.name, port.type, port.rank = declared.name, declared.type, declared.rank
    port.is_optional, port.is_held = declared.is_optional, declared.is_held
    for axis in system.k.loop(declared.sizes.count):
        port.shape[axis], port.size_names[axis] = declared.sizes[axis].size, declared.sizes[axis].name
