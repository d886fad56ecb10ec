"""Emits what a stream of runs carries from one to the next. A run that fails leaves it as it was."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from webnn.compiler.dsl import Index, Reg
from webnn.compiler.machine.standalone import memory
from webnn.compiler.machine.standalone.host import execute
from webnn.compiler.machine.standalone.layout import WORD
from webnn.compiler.machine.standalone.messages import fail_if
from webnn.compiler.machine.standalone.records import (
    NONE,
    TYPE_CODES,
    Carry,
    Code,
    Formula,
    Growth,
    Model,
    Run,
    State,
    Status,
    Tensor,
)
from webnn.compiler.machine.standalone.routines import check, description_of, routine
from webnn.compiler.machine.standalone.selection import evaluate
from webnn.compiler.machine.system import System
from webnn.ir.types import boolean, int64, uint8
from webnn.runtime.growing import room_for

_ROWS = 2
"""The axis along which a cache grows."""


class _Carried(NamedTuple):
    carry: Carry
    held: Tensor
    input: Tensor
    output: Tensor
    temporary: Tensor

    @property
    def is_held(self) -> Reg:
        """Whether the input is what the state holds."""
        return self.held.is_present & self.input.data.eq(self.held.data)


def _each_carried(system: System, run: Run, state: State) -> Iterator[_Carried]:
    """A machine loop. The model's own state, which serves the runs that bring none, has only variables."""
    k, carries = system.k, description_of(system).carries
    for number in k.loop(carries.count):
        carry = carries[number]
        with k.when(~carry.is_cache | state.address.ne(run.model.own_state)):
            input, output = run.inputs[carry.input], run.outputs[carry.output]
            yield _Carried(carry, state.held[number], input, output, run.temporaries[number])


@routine
def new_state(system: System, model: Model) -> Reg:
    """Gives 0 if there is no memory for it."""
    count = description_of(system).carries.count
    state = State(memory.allocate_zeros(system, WORD * (State.WORDS + count * Tensor.WORDS)))
    with system.k.when(state.address.ne(0)):
        state.model = model
    return state.address


@routine
def free_state(system: System, state: State) -> None:
    with system.k.when(state.address.ne(0)):
        memory.release(system, state.model, state.held, description_of(system).carries.count)
        memory.free(system, state.address)


@routine
def copy_tensors(system: System, to: State, state: State) -> None:
    k, carries = system.k, description_of(system).carries
    to.capacity = state.capacity
    for number in k.loop(carries.count):
        held, copy = state.held[number], to.held[number]
        for grows in k.branches(carries[number].grows.ne(0)):
            with k.when(held.is_present):
                if grows:
                    check(_copy_rows(system, copy, held, state.capacity, state.capacity, held.shape[_ROWS]))
                else:
                    check(_duplicate(system, copy, held))


@routine
def _duplicate(system: System, to: Tensor, source: Tensor) -> None:
    count = memory.bytes_of(system, source)
    block = memory.needed(memory.allocate(system, count))
    memory.copy(system, block, source.data, count)
    to.assign(source)
    to.data = block


@routine
def _copy_rows(system: System, to: Tensor, source: Tensor, had_room: Reg, room: Reg, length: Reg) -> None:
    """Copies a cache into a new block, with `room` rows for each head. Those beyond its own, up to `length`, are 0."""
    k, rows = system.k, source.shape[_ROWS]
    to.assign(source)
    to.data, to.shape[_ROWS] = 0, room
    count = memory.bytes_of(system, to)
    to.data, to.shape[_ROWS] = memory.needed(memory.allocate(system, count)), rows
    heads = source.shape[0] * source.shape[1]
    row = count // (heads * room)
    for head in k.loop(k.select(count > 0, heads, 0)):
        start = to.data + head * room * row
        memory.copy(system, start, source.data + head * had_room * row, rows * row)
        memory.zero(system, start + rows * row, k.max(length - rows, 0) * row)


@routine
def complete_inputs(system: System, run: Run, state: State) -> None:
    """Fills in those that the caller left to the state."""
    k, description, has_past = system.k, description_of(system), system.k.variable(0)
    for each in _each_carried(system, run, state):
        with k.when(~each.input.is_present):
            for is_held in k.branches(each.held.is_present):
                if is_held:
                    each.input.assign(each.held)
                else:
                    check(_make_first(system, run, each.carry, each.input, each.temporary))
        is_cache = each.carry.is_cache & each.input.type.eq(each.carry.type)
        with k.when(is_cache & description.switch.ne(NONE)), k.when(memory.bytes_of(system, each.input).ne(0)):
            has_past.value = 1
    with k.when(description.switch.ne(NONE) & state.address.ne(run.model.own_state)):
        switch, declaration = run.inputs[description.switch], description.inputs[description.switch]
        with k.when(~switch.is_present):
            run.switch[0] = has_past.value
            switch.data, switch.type, switch.rank = run.switch.address, declaration.type, declaration.rank
            for axis in k.loop(declaration.rank):
                switch.shape[axis] = 1


@routine
def _make_first(system: System, run: Run, carry: Carry, input: Tensor, temporary: Tensor) -> None:
    k = system.k
    with k.when(carry.can_start.eq(0)):
        problem = 'a state cannot make "{text}" empty, so feed it in the first run'
        fail_if(system, True, Status.BAD_INPUT, problem, description_of(system).inputs[carry.input].name)
    input.type, input.rank = carry.type, carry.first_shape.count
    for axis in k.loop(input.rank):
        input.shape[axis] = evaluate(system, carry.first_shape[axis], run.inputs)
    for is_cache in k.branches(carry.is_cache):
        if is_cache:
            input.data = temporary.data = memory.needed(memory.allocate_zeros(system, memory.bytes_of(system, input)))
        else:
            input.data = run.model.weights + carry.first_value


@routine
def keep_outputs(system: System, run: Run, state: State) -> None:
    """Moves what the next run needs from the outputs into the state."""
    k, switch = system.k, description_of(system).switch
    with k.when(switch.ne(NONE) & state.address.ne(run.model.own_state)):
        # After its first run, a merged decoder gives placeholders for the encoder's keys and values.
        has_past = k.pointer(run.inputs[switch].data, uint8)[0].ne(0)
        for each in _each_carried(system, run, state):
            with k.when(has_past & each.carry.is_of_encoder.ne(0)):
                memory.release(system, run.model, each.output, 1)
                with k.when(~each.is_held):
                    check(_duplicate(system, each.output, each.input))
    for each in _each_carried(system, run, state):
        with k.when(each.output.is_present):
            memory.release(system, run.model, each.held, 1)
            each.held.assign(each.output)
            each.output.clear()


@routine
def execute_growing(system: System, run: Run, state: State, growth: Growth) -> None:
    """Adds rows behind those that the state holds. Where that will not do, it works on copies with new room."""
    k = system.k
    rows = run.inputs[growth.first_past].shape[_ROWS]
    length, new_rows = (evaluate(system, Formula(size), run.inputs) for size in (growth.length, growth.new_rows))
    run.inputs[growth.sizes].set(run.address, TYPE_CODES[uint8], rows, 0)
    run.inputs[growth.is_private].set(run.is_private.address, TYPE_CODES[boolean])

    def growing() -> Iterator[_Carried]:
        for each in _each_carried(system, run, state):
            with k.when(each.carry.grows.ne(0)):
                yield each

    def execute_with(room: Reg, is_private: Index) -> None:
        run.is_private[0] = is_private
        for each in growing():
            each.input.shape[_ROWS] = room
        check(execute(system, run, Code(growth.code)))

    fits = k.variable((rows + new_rows).eq(length) & (length <= state.capacity))
    for each in growing():
        fits.value &= each.is_held
    with k.when(fits.value):
        execute_with(state.capacity, is_private=0)
        with k.when(k.pointer(run.outputs[growth.overwrites].data, int64)[0].eq(0)):
            for each in growing():
                each.held.shape[_ROWS] = length
            k.ret(Status.OK)

    room = room_for(k.max(length, rows))
    for each in growing():
        each.input.shape[_ROWS] = rows
        had_room = k.select(each.is_held, state.capacity, rows)
        check(_copy_rows(system, each.output, each.input, had_room, room, length))
        each.input.data, each.output.shape[_ROWS] = each.output.data, length
    execute_with(room, is_private=1)
    state.capacity = room
