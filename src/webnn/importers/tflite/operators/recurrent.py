"""Fused recurrent layers. Their state starts afresh in each run, and quantised ones compute in float32."""

from collections.abc import Callable, Sequence
from typing import Any

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.tflite.node import TfliteNode, activated, converts
from webnn.importers.tflite.operators.products import weights_of
from webnn.ir import Dim, Value
from webnn.ops.recurrence import sweep

_GATES = "ifco"
_Layer = Callable[[Value, bool], Value]
"""From a sequence of [step, batch, feature], and whether to go through it backward, to the sequence of outputs."""


def _matrix(node: TfliteNode, *indices: int) -> Value:
    """The weights that are present, side by side, for multiplying from the right."""
    present = [weights_of(node, index).transposed(1, 0).real() for index in indices if node.has(index)]
    return ops.concat(present, 1)


def _state(node: TfliteNode, index: int, x: Value, size: Dim) -> Value:
    """The file gives its variables the batch size that the model was converted with."""
    initial = ops.reshape(node.real(index), (node[index].type.size // size, size))
    return ops.expand(
        ops.slice_axis(initial, 0, 0, 1) if initial.shape[0] != x.shape[1] else initial, (x.shape[1], size)
    )


def _clipped(value: Value, limit: float) -> Value:
    return ops.clamp(value, min_value=-limit, max_value=limit) if limit > 0 else value


def _lstm(node: TfliteNode, options: Any, first: int, states: int, norms: int | None = None) -> _Layer:
    """The operands from `first` on are 4 weights, 4 recurrent weights, 3 peepholes, 4 biases and a projection."""
    gates = _GATES if node.has(first) else _GATES[1:]  # Without an input gate, a cell admits what it forgets.

    def by_gate(start: int, names: str) -> dict[str, Value]:
        return {name: weights_of(node, i).real() for i, name in enumerate(names, start) if node.has(i)}

    recurrent = _matrix(node, *range(first + 4, first + 8))
    peepholes, biases = by_gate(first + 8, "ifo"), by_gate(first + 11, _GATES)
    scales = by_gate(norms, _GATES) if norms else {}
    if set(gates) - biases.keys() or (scales and set(gates) - scales.keys()):
        raise InvalidModelError("a gate lacks its bias, or its scale for normalising")
    function = options.FusedActivationFunction()

    def step(projected: Value, state: Sequence[Value]) -> list[Value]:
        hidden, cell = state
        sums = dict(zip(gates, ops.split(projected + hidden @ recurrent, len(gates), axis=1)))

        def total(gate: str, seen: Value) -> Value:
            value = sums[gate] + peepholes[gate] * seen if gate in peepholes else sums[gate]
            return (ops.layer_normalization(value, scale=scales[gate], epsilon=1e-8) if scales else value) + biases[
                gate
            ]

        keep = ops.sigmoid(total("f", cell))
        admit = ops.sigmoid(total("i", cell)) if "i" in gates else 1 - keep
        cell = _clipped(keep * cell + admit * activated(total("c", cell), function), options.CellClip())
        hidden = ops.sigmoid(total("o", cell)) * activated(cell, function)
        if node.has(first + 15):
            hidden = hidden @ _matrix(node, first + 15)
            hidden = _clipped(hidden + node.real(first + 16) if node.has(first + 16) else hidden, options.ProjClip())
        return [hidden, cell]

    def layer(x: Value, backward: bool) -> Value:
        state = [_state(node, states, x, recurrent.shape[0]), _state(node, states + 1, x, biases["f"].shape[0])]
        return sweep(step, x @ _matrix(node, *range(first, first + 4)), state, None, backward, True)[-1]

    return layer


def _rnn(node: TfliteNode, options: Any, first: int) -> _Layer:
    """The operands from `first` on are the weights, the recurrent weights, the bias and the state."""
    recurrent = _matrix(node, first + 1)

    def step(projected: Value, state: Sequence[Value]) -> list[Value]:
        return [activated(projected + state[0] @ recurrent, options.FusedActivationFunction())]

    def layer(x: Value, backward: bool) -> Value:
        state = [_state(node, first + 3, x, recurrent.shape[0])]
        return sweep(step, x @ _matrix(node, first) + node.real(first + 2), state, None, backward, True)[-1]

    return layer


def _run(node: TfliteNode, options: Any, *layers: _Layer) -> list[Value]:
    def swapped(sequence: Value) -> Value:
        return sequence if options.TimeMajor() else ops.transpose(sequence, permutation=(1, 0, 2))

    outputs = [swapped(layer(swapped(node.real(0)), backward)) for layer, backward in zip(layers, [False, True])]
    return [ops.concat(outputs, 2)] if len(layers) == 2 and options.MergeOutputs() else outputs


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: TfliteNode) -> Sequence[Value]:
    options = node.options("UnidirectionalSequenceLSTM")
    if options.DiagonalRecurrentTensors():
        raise NotSupportedError("diagonal recurrent weights are not supported")
    return _run(node, options, _lstm(node, options, 1, states=18, norms=20))


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: TfliteNode) -> Sequence[Value]:
    options = node.options("SequenceRNN")
    return _run(node, options, _rnn(node, options, 1))


def _refuse_auxiliary_input(node: TfliteNode, index: int) -> None:
    if node.has(index) and 0 not in node[index].shape:
        raise NotSupportedError("an auxiliary input is not supported")


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: TfliteNode) -> Sequence[Value]:
    _refuse_auxiliary_input(node, 39)
    options = node.options("BidirectionalSequenceLSTM")
    return _run(node, options, _lstm(node, options, 1, states=35), _lstm(node, options, 18, states=37))


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: TfliteNode) -> Sequence[Value]:
    _refuse_auxiliary_input(node, 9)
    options = node.options("BidirectionalSequenceRNN")
    return _run(node, options, _rnn(node, options, 1), _rnn(node, options, 5))
