"""Emits one run, from the caller's inputs to its outputs."""

from __future__ import annotations

from webnn.compiler.dsl import Reg
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.host import execute
from webnn.compiler.machine.standalone.layout import WORD
from webnn.compiler.machine.standalone.messages import fail_if
from webnn.compiler.machine.standalone.records import (
    IDLE_RUNS,
    MOST_AXES,
    NONE,
    TYPE_CODES,
    Code,
    Growth,
    Model,
    Run,
    State,
    Status,
    Tensor,
    Variant,
)
from webnn.compiler.machine.standalone.routines import check, description_of, return_if, routine
from webnn.compiler.machine.standalone.selection import choose_variant
from webnn.compiler.machine.standalone.state import complete_inputs, execute_growing, keep_outputs
from webnn.compiler.machine.system import System
from webnn.ir.types import int64, uint32
from webnn.runtime.memory import CACHE_LINE
from webnn.runtime.pool import Job

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@routine
def run_model(system: System, model: Model, state: State, inputs: Tensor, outputs: Tensor) -> Reg:
    """`state` may be 0. The outputs are absent to begin with, and stay so if it fails."""
    k, description = system.k, description_of(system)
    idle = k.variable(memory.take(system, model.idle_runs.address, IDLE_RUNS))
    with k.when(idle.value.eq(0)):
        idle.value = memory.needed(_new_run(system, model))
    run, status = Run(idle.value), k.variable(0)
    for has_state in k.branches(state.address.ne(0)):
        if has_state:
            with memory.locked(system, state.lock):
                status.value = _carry_out(system, run, state, inputs)
        else:
            status.value = _carry_out(system, run, state, inputs)
    with k.when(status.value.eq(Status.OK)):
        for number in k.loop(description.outputs.count):
            outputs[number].assign(run.outputs[number])
            run.outputs[number].clear()
    memory.release(system, model, run.outputs, description.all_outputs)
    memory.release(system, model, run.temporaries, description.carries.count)
    free_run(system, Run(memory.shelve(system, model.idle_runs.address, IDLE_RUNS, run.address)))
    return status.value


@routine
def _carry_out(system: System, run: Run, state: State, inputs: Tensor) -> None:
    k, description = system.k, description_of(system)
    for number in k.loop(description.inputs.count):
        given = inputs[number]
        with k.when(given.is_present & ((given.rank < 0) | (given.rank > MOST_AXES))):
            problem = 'input "{text}" has a rank of {}, but a tensor has from 0 to {} axes'
            fail_if(system, True, Status.BAD_INPUT, problem, description.inputs[number].name, given.rank, MOST_AXES)
        run.inputs[number].assign(given)
    for number in k.loop(description.inputs.count, description.all_inputs):
        run.inputs[number].clear()
    with k.when(description.entropy.ne(NONE)):
        count = run.model.runs_so_far.atomically("add", 1)
        run.entropy[0] = ((system.clock() + count) * _GOLDEN_RATIO + system.process()) * _GOLDEN_RATIO >> 32
        run.inputs[description.entropy].set(run.entropy.address, TYPE_CODES[uint32])
    with k.when(state.address.ne(0)):
        check(complete_inputs(system, run, state))

    variant = Variant(choose_variant(system, run))
    return_if(variant.address.eq(0), Status.BAD_INPUT)
    for grows in k.branches(variant.growth.ne(0) & state.address.ne(0) & state.address.ne(run.model.own_state)):
        if grows:
            check(execute_growing(system, run, state, Growth(variant.growth)))
        else:
            check(execute(system, run, Code(variant.code)))
    for trim in variant.trims:
        output, dropped = run.outputs[trim.output], k.pointer(run.outputs[trim.dropped_axes].data, int64)[0]
        output.rank -= dropped
        for axis in k.loop(output.rank):
            output.shape[axis] = output.shape[axis + dropped]
    with k.when(state.address.ne(0)):
        check(keep_outputs(system, run, state))


@routine
def _new_run(system: System, model: Model) -> Reg:
    """Gives 0 if there is no memory for it."""
    description = description_of(system)
    job = (WORD * (Run.WORDS + description.codes) + 2 * CACHE_LINE) & -2 * CACHE_LINE  # Workers read these lines.
    inputs = job + WORD * (description.most_arguments + (Job.ARGUMENTS + 1)) + 2 * CACHE_LINE
    tensors = description.all_inputs + description.all_outputs + description.carries.count
    run = Run(memory.allocate_zeros(system, inputs + tensors * (WORD * Tensor.WORDS)))
    return_if(run.address.eq(0))
    run.model, run.job, run.inputs = model, run.address + job, Tensor(run.address + inputs)
    run.outputs = run.inputs[description.all_inputs]
    run.temporaries = run.outputs[description.all_outputs]
    return run.address


@routine
def free_run(system: System, run: Run) -> None:
    k = system.k
    return_if(run.address.eq(0))
    for variant in run.model.edition.variants:
        _free_registers(system, run, Code(variant.code))
        with k.when(variant.growth.ne(0)):
            _free_registers(system, run, Code(Growth(variant.growth).code))
    memory.free(system, run.address)


@routine
def _free_registers(system: System, run: Run, code: Code) -> None:
    registers = system.k.pointer(run.registers[code.number], int64)
    return_if(registers.address.eq(0))
    for slot in code.slots:
        memory.free(system, registers[slot.register])
    memory.free(system, registers.address)
