"""Decomposes the recurrent layers: one product projects the whole input, and a loop carries the state through it."""

from collections.abc import Callable, Sequence
from typing import Any

from webnn.ir import Builder, Constant, Operator, TensorType, Value
from webnn.ir.types import boolean, float32, int64
from webnn.ops import recurrent
from webnn.ops.activations import Activation, clamp
from webnn.ops.arrangement import split
from webnn.ops.control import loop
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, select
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.movement import concat, expand, reshape, reverse, slice_axis, transpose
from webnn.ops.sizes import size_as

# Up to this many steps are written out, so that back ends without loops can run them.
_LONGEST_UNROLLED = 8

_State = Sequence[Value]
_Step = Callable[[Value, _State], _State]
"""From one step's projected input and the state, the next state. The hidden state comes first."""
_Cell = Callable[..., tuple[Value | None, _Step]]
"""From one direction's weights and the options: a bias that can join the input's projection, and the step."""


def _plus(a: Value, b: Value | None) -> Value:
    return a if b is None else a + b


def _at(value: Value, index: int) -> Value:
    return reshape(slice_axis(value, 0, index, 1), value.shape[1:])


def _stacked(values: Sequence[Value], axis: int) -> Value:
    parts = [reshape(value, (*value.shape[:axis], 1, *value.shape[axis:])) for value in values]
    return parts[0] if len(parts) == 1 else concat(parts, axis)


def _by_gate(value: Value, layout: str) -> dict[str, Value]:
    return dict(zip(layout, split(value, len(layout), axis=value.rank - 1)))


def _clipped(activation: Activation, clip: float | None) -> Callable[[Value], Value]:
    return activation if clip is None else lambda x: activation(clamp(x, min_value=-clip, max_value=clip))


def _plain_cell(
    recurrent_weight: Value, recurrent_bias: Value | None, activations: Sequence[Activation], clip: float | None
) -> tuple[Value | None, _Step]:
    matrix, activate = transpose(recurrent_weight), _clipped(activations[0], clip)
    return recurrent_bias, lambda projected, state: [activate(state[0] @ matrix + projected)]


def _gru_cell(
    recurrent_weight: Value,
    recurrent_bias: Value | None,
    reset_after: bool,
    layout: str,
    activations: Sequence[Activation],
    clip: float | None,
) -> tuple[Value | None, _Step]:
    gate, activate = (_clipped(activation, clip) for activation in activations)
    matrix = transpose(recurrent_weight)
    size = matrix.shape[0]
    gate_matrix, new_matrix = split(matrix, [2 * size, size], axis=1)

    def step(projected: Value, state: _State) -> _State:
        (hidden,), x = state, _by_gate(projected, layout)
        if reset_after:
            h = _by_gate(_plus(hidden @ matrix, recurrent_bias), layout)
            recalled = gate(x["r"] + h["r"]) * h["n"]
        else:
            h = _by_gate(hidden @ gate_matrix, layout[:2])
            recalled = (gate(x["r"] + h["r"]) * hidden) @ new_matrix
        update = gate(x["z"] + h["z"])
        return [update * hidden + (1 - update) * activate(x["n"] + recalled)]

    return None if reset_after else recurrent_bias, step


def _lstm_cell(
    recurrent_weight: Value,
    recurrent_bias: Value | None,
    peephole_weight: Value | None,
    layout: str,
    activations: Sequence[Activation],
    clip: float | None,
    coupled: bool,
    peephole_after_update: bool,
) -> tuple[Value | None, _Step]:
    gate, activate = (_clipped(activation, clip) for activation in activations[:2])
    matrix = transpose(recurrent_weight)
    peepholes = None if peephole_weight is None else _by_gate(peephole_weight, "iof")

    def step(projected: Value, state: _State) -> _State:
        hidden, cell = state
        sums = _by_gate(hidden @ matrix + projected, layout)

        def opening(name: str, seen: Value) -> Value:
            return gate(sums[name] + peepholes[name] * seen if peepholes else sums[name])

        admit = opening("i", cell)
        new_cell = (1 - admit if coupled else opening("f", cell)) * cell + admit * activate(sums["g"])
        return [opening("o", new_cell if peephole_after_update else cell) * activations[2](new_cell), new_cell]

    return recurrent_bias, step


def sweep(step: _Step, projected: Value, state: _State, lengths: Value | None, backward: bool, keep: bool) -> _State:
    """The last state and then, with `keep`, each step's hidden state in the order of the input."""
    steps = projected.shape[0]

    def advance(time: Value, row: Value, old: _State) -> tuple[_State, Value]:
        new = step(row, old)
        if lengths is None:
            return new, new[0]
        running = time < lengths
        return [select(running, a, b) for a, b in zip(new, old)], select(running, new[0], row.like(0))

    if isinstance(steps, int) and 0 < steps <= _LONGEST_UNROLLED:
        history = {}
        for time in reversed(range(steps)) if backward else range(steps):
            state, history[time] = advance(size_as(time, int64), _at(projected, time), state)
        return [*state, _stacked([history[time] for time in range(steps)], 0)] if keep else state

    count = size_as(steps, int64)
    with Builder.active().region() as body:
        iteration = body.input("iteration", TensorType(int64, ()))
        carried = [body.input(f"state{index}", value.type) for index, value in enumerate(state)]
        now = count - 1 - iteration if backward else iteration
        following, emitted = advance(now, gather(projected, now, rule=IndexRule.VALID), carried)
        region = body.finish([Constant.of(True, boolean), *following, *[emitted] * keep])
    results = loop(count, None, state, body=region)
    if not keep:
        return results
    sequence = reshape(results[-1], (steps, *state[0].shape))
    return [*results[:-1], reverse(sequence, axes=[0]) if backward else sequence]


def _decompose_layer(layer: Operator[..., Any], cell: _Cell, states: Sequence[str]) -> None:
    @decomposes(layer, compute_in=float32)
    def both_directions(
        input: Value, steps: object, direction: str, sequence_lengths: Value | None, **arguments: Any
    ) -> list[Value]:
        lengths = reshape(cast(sequence_lengths, int64), [input.shape[1], 1]) if sequence_lengths else None
        sweeps = []
        for index, way in enumerate(["forward", "backward"] if direction == "both" else [direction]):
            own: dict[str, Any] = {
                name: _at(item, index) if isinstance(item, Value) else item for name, item in arguments.items()
            }
            sweeps.append(one_direction(input, lengths, way == "backward", **own))
        return [_stacked(results, results[0].rank - 2) for results in zip(*sweeps)]

    def one_direction(
        input: Value,
        lengths: Value | None,
        backward: bool,
        weight: Value,
        bias: Value | None,
        hidden_size: int,
        return_sequence: bool,
        **arguments: Any,
    ) -> _State:
        shape = (input.shape[1], hidden_size)
        state = [expand(arguments.pop(name) or input.like(0), shape) for name in states]
        hoisted_bias, step = cell(**arguments)
        projected = _plus(input @ transpose(weight), _plus(bias, hoisted_bias) if bias else hoisted_bias)
        return sweep(step, projected, state, lengths, backward, return_sequence)


_decompose_layer(recurrent.rnn, _plain_cell, ["initial_hidden_state"])
_decompose_layer(recurrent.gru, _gru_cell, ["initial_hidden_state"])
_decompose_layer(recurrent.lstm, _lstm_cell, ["initial_hidden_state", "initial_cell_state"])


def _one_step(layer: Operator[..., Sequence[Value]], **arguments: Any) -> list[Value]:
    lifted = {name: _stacked([item], 0) if isinstance(item, Value) else item for name, item in arguments.items()}
    return [reshape(state, state.shape[1:]) for state in layer(steps=1, **lifted)]


@decomposes(recurrent.gru_cell)
def _gru_step(hidden_state: Value, **arguments: Any) -> list[Value]:
    return _one_step(recurrent.gru, initial_hidden_state=hidden_state, **arguments)


@decomposes(recurrent.lstm_cell)
def _lstm_step(hidden_state: Value, cell_state: Value, **arguments: Any) -> list[Value]:
    return _one_step(recurrent.lstm, initial_hidden_state=hidden_state, initial_cell_state=cell_state, **arguments)
