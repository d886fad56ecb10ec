"""The recurrent layers, one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Array, Operator
from webnn.reference.activations import activate
from webnn.reference.registry import implements


def _gates(layout: str, x: Array, weight: Array, bias: Array | None) -> dict[str, Array]:
    return dict(zip(layout, np.split(x @ weight.T + (0 if bias is None else bias), len(layout), axis=1)))


def _clipped(x: Array, clip: float | None) -> Array:
    return x if clip is None else np.clip(x, -clip, clip)


def rnn_cell(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    hidden_state: Array,
    hidden_size: int,
    bias: Array | None,
    recurrent_bias: Array | None,
    activations: Sequence[ops.Activation],
    clip: float | None,
) -> Any:
    x, h = _gates("n", input, weight, bias), _gates("n", hidden_state, recurrent_weight, recurrent_bias)
    return activate(activations[0], _clipped(x["n"] + h["n"], clip))


@implements(ops.gru_cell)
def gru_cell(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    hidden_state: Array,
    hidden_size: int,
    bias: Array | None,
    recurrent_bias: Array | None,
    reset_after: bool,
    layout: str,
    activations: Sequence[ops.Activation],
    clip: float | None = None,
) -> Any:
    x, h = _gates(layout, input, weight, bias), _gates(layout, hidden_state, recurrent_weight, recurrent_bias)
    z, r = (activate(activations[0], _clipped(x[gate] + h[gate], clip)) for gate in "zr")
    recalled = r * h["n"] if reset_after else _gates(layout, r * hidden_state, recurrent_weight, recurrent_bias)["n"]
    return z * hidden_state + (1 - z) * activate(activations[1], _clipped(x["n"] + recalled, clip))


@implements(ops.lstm_cell)
def lstm_cell(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    hidden_state: Array,
    cell_state: Array,
    hidden_size: int,
    bias: Array | None,
    recurrent_bias: Array | None,
    peephole_weight: Array | None,
    layout: str,
    activations: Sequence[ops.Activation],
    clip: float | None = None,
    coupled: bool = False,
    peephole_after_update: bool = False,
) -> tuple[Array, Array]:
    x, h = _gates(layout, input, weight, bias), _gates(layout, hidden_state, recurrent_weight, recurrent_bias)

    def gate(name: str, cell: Array) -> Any:
        peep = 0 if peephole_weight is None else peephole_weight.reshape(3, -1)["iof".index(name)] * cell
        return activate(activations[0], _clipped(x[name] + h[name] + peep, clip))

    i = gate("i", cell_state)
    f = 1 - i if coupled else gate("f", cell_state)
    new_cell = f * cell_state + i * activate(activations[1], _clipped(x["g"] + h["g"], clip))
    o = gate("o", new_cell if peephole_after_update else cell_state)
    return o * activate(activations[2], new_cell), new_cell


def _repeats(layer: Operator[..., Any], cell: Callable[..., Any], state_names: Sequence[str]) -> None:
    @implements(layer)
    def run(
        input: Array, steps: int, direction: str, return_sequence: bool, sequence_lengths: Array | None, **rest: Any
    ) -> list[Array]:
        orders = {"forward": [1], "backward": [-1], "both": [1, -1]}[direction]
        shape = (len(orders), input.shape[1], rest["hidden_size"])
        states, sequence = np.zeros((len(state_names), *shape)), np.zeros((steps, *shape))
        for state, name in zip(states, state_names):
            if (initial := rest.pop(f"initial_{name}")) is not None:
                state[:] = initial
        for way, order in enumerate(orders):
            own = {name: item[way] if isinstance(item, np.ndarray) else item for name, item in rest.items()}
            for time in range(steps)[::order]:
                running = True if sequence_lengths is None else time < sequence_lengths[:, None]
                new = cell(input[time], **dict(zip(state_names, states[:, way])), **own)
                states[:, way] = np.where(running, new, states[:, way])
                sequence[time, way] = np.where(running, states[0, way], 0)
        return [*states, sequence] if return_sequence else [*states]


_repeats(ops.rnn, rnn_cell, ["hidden_state"])
_repeats(ops.gru, gru_cell, ["hidden_state"])
_repeats(ops.lstm, lstm_cell, ["hidden_state", "cell_state"])
