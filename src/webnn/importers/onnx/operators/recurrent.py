"""Recurrent layers."""

from collections.abc import Sequence
from typing import Any

from webnn import ops
from webnn.importers import checks
from webnn.importers.onnx.node import OnnxNode
from webnn.importers.onnx.registry import converts
from webnn.importers.shaping import move_axis
from webnn.ir import Operator, Value
from webnn.ops.activations import Activation

# The graph's name for each activation, and the defaults of the options that it takes.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "affine": ("linear", {"alpha": 1.0, "beta": 0.0}),
    "elu": ("elu", {"alpha": 1.0}),
    "hardsigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": ("leaky_relu", {"alpha": 0.01}),
    **{name: (name, {}) for name in ("relu", "sigmoid", "softplus", "softsign", "tanh")},
}


def _activations(node: OnnxNode, default: Sequence[str]) -> list[Activation]:
    given = {option: iter(node.attribute(f"activation_{option}", [])) for option in ("alpha", "beta")}
    activations = []
    for name in node.attribute("activations", default):
        if name.lower() not in _ACTIVATIONS:
            node.refuse(f"the activation {name}")
        kind, defaults = _ACTIVATIONS[name.lower()]
        activations.append(Activation.of(kind, **{key: next(given[key], value) for key, value in defaults.items()}))
    return activations


def _layer(
    node: OnnxNode, operator: Operator[..., tuple[Value, ...]], default: Sequence[str], **options: Any
) -> list[Value]:
    """Gives the outputs of every step, then the last states."""
    batch_first = node.flag("layout")

    def swapped(index: int) -> Value | None:
        return move_axis(node[index], 0, 1) if batch_first and node.has(index) else node.optional(index)

    input = swapped(0) or node[0]
    operands = {"weight": node[1], "recurrent_weight": node[2], "initial_hidden_state": swapped(5)}
    if node.has(3):
        operands["bias"], operands["recurrent_bias"] = ops.split(node[3], 2, axis=1)
    if operator is ops.lstm:
        operands.update(initial_cell_state=swapped(6), peephole_weight=node.optional(7))
    options.update(
        steps=checks.shape_of(input, 3)[0],
        hidden_size=node.fixed(checks.shape_of(node[2], 3)[2]),
        return_sequence=True,
        sequence_lengths=node.optional(4),
        clip=node.attribute("clip", None),
    )
    direction = node.choice(
        "direction", {"forward": "forward", "reverse": "backward", "bidirectional": "both"}, "forward"
    )
    activations = _activations(node, [*default, *default])
    first, second = activations[: len(default)], activations[len(default) :]
    if direction != "both" or first == second:
        *states, outputs = operator(input, direction=direction, activations=first, **operands, **options)
    else:
        passes = []
        for side, (way, own) in enumerate([("forward", first), ("backward", second)]):
            halves = {name: ops.slice_axis(value, 0, side, 1) if value else None for name, value in operands.items()}
            passes.append(operator(input, direction=way, activations=own, **halves, **options))
        *states, outputs = (ops.concat(pair, pair[0].rank - 3) for pair in zip(*passes))
    if batch_first:
        return [move_axis(outputs, 2, 0), *(move_axis(state, 0, 1) for state in states)]
    return [outputs, *states]


@converts("RNN", since=7)
def rnn(node: OnnxNode) -> list[Value]:
    return _layer(node, ops.rnn, ["Tanh"])


@converts("GRU", since=7)
def gru(node: OnnxNode) -> list[Value]:
    return _layer(node, ops.gru, ["Sigmoid", "Tanh"], reset_after=node.flag("linear_before_reset"))


@converts("LSTM", since=7)
def lstm(node: OnnxNode) -> list[Value]:
    coupled = node.flag("input_forget")
    return _layer(node, ops.lstm, ["Sigmoid", "Tanh", "Tanh"], coupled=coupled, peephole_after_update=node.has(7))
