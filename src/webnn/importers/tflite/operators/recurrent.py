"""Fused recurrent layers. Quantised ones compute in float32, and round their state in each step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from webnn import ops
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.importers.shaping import unsqueezed
from webnn.importers.static import as_scalar
from webnn.importers.tflite.node import StoredValue, TfliteNode, activated, converts, quantized
from webnn.importers.tflite.operators.products import weights_of
from webnn.ir import Dim, Value, dims
from webnn.ops.recurrence import sweep

_GATES = "ifco"
_Step = Callable[[Value, Sequence[Value]], list[Value]]
_Layer = Callable[[Value, bool], Value]
"""From a sequence of [step, batch, feature], and whether to go through it backward, to the sequence of outputs."""


def _matrix(node: TfliteNode, *indices: int) -> Value:
    """The weights that are present, side by side, for multiplying from the right."""
    present = [weights_of(node, index).transposed(1, 0).real() for index in indices if node.has(index)]
    return ops.concat(present, 1)


def _state(node: TfliteNode, index: int, batch: Dim, size: Dim) -> Value:
    """A variable that was left by a batch of another size starts from zero, as after resizing in LiteRT."""
    rows = node[index].type.size // size
    held = ops.reshape(node.real(index), (rows, size))
    if rows == batch:
        return held
    is_same = 1 - dims.minimum(dims.maximum(rows - batch, batch - rows), 1)
    kept = ops.dimension_of(as_scalar(rows * is_same))
    return ops.lengthen(ops.slice_axis(held, 0, 0, kept), 0, batch)


def _as_stored(node: TfliteNode, index: int, state: Value) -> StoredValue:
    quantization = node.operand(index).quantization
    return StoredValue(quantized(state, quantization) if quantization else state, quantization)


def _keep(node: TfliteNode, index: int, state: Value) -> None:
    old = node.operand(index)
    if old.variable is None:
        return
    new = _as_stored(node, index, state).value
    if new.type.size == old.value.type.size:
        new = ops.reshape(new, old.value.shape)
    elif old.value.rank != 2:
        new = ops.reshape(new, [new.type.size, *[1] * (old.value.rank - 1)])
    node.caller.variables[old.variable] = new


def _sweep(node: TfliteNode, step: _Step, projected: Value, sizes: Mapping[int, Dim], backward: bool) -> Value:
    """Goes through a sequence, and updates the variables. `sizes` has the width of each, by its operand's index."""

    def stored_step(row: Value, state: Sequence[Value]) -> list[Value]:
        return [_as_stored(node, index, value).real() for index, value in zip(sizes, step(row, state))]

    first = [_state(node, index, projected.shape[1], size) for index, size in sizes.items()]
    *last, outputs = sweep(stored_step, projected, first, None, backward, True)
    for index, state in zip(sizes, last):
        _keep(node, index, state)
    return outputs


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
        sizes = {states: recurrent.shape[0], states + 1: biases["f"].shape[0]}
        return _sweep(node, step, x @ _matrix(node, *range(first, first + 4)), sizes, backward)

    return layer


def _rnn(node: TfliteNode, options: Any, first: int) -> _Layer:
    """The operands from `first` on are the weights, the recurrent weights, the bias and the state."""
    recurrent = _matrix(node, first + 1)

    def step(projected: Value, state: Sequence[Value]) -> list[Value]:
        return [activated(projected + state[0] @ recurrent, options.FusedActivationFunction())]

    def layer(x: Value, backward: bool) -> Value:
        projected = x @ _matrix(node, first) + node.real(first + 2)
        return _sweep(node, step, projected, {first + 3: recurrent.shape[0]}, backward)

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


def _one_step(node: TfliteNode, layer: _Layer) -> Value:
    outputs = layer(unsqueezed(node.real(0), 0), False)
    return ops.reshape(outputs, outputs.shape[1:])


@converts("LSTM")
def lstm_step(node: TfliteNode) -> Value:
    options = node.options("LSTM")
    if options.KernelType():
        raise NotSupportedError("the basic kernel is not supported")
    return _one_step(node, _lstm(node, options, 1, states=18, norms=20))


@converts("RNN")
def rnn_step(node: TfliteNode) -> Value:
    return _one_step(node, _rnn(node, node.options("RNN"), 1))


@converts("SVDF")
def svdf(node: TfliteNode) -> Value:
    """Each filter remembers its last responses, and weighs them over time. A unit is the sum of `rank` filters."""
    options, x, over_time = node.options("SVDF"), node.real(0), weights_of(node, 2).real()
    if x.rank != 2 or over_time.rank != 2 or options.Rank() < 1:
        raise InvalidModelError("it needs matrices as input and time weights, and a rank of at least 1")
    batch, (filters, memory) = x.shape[0], over_time.shape
    old = ops.reshape(_state(node, 4, batch, filters * memory), (batch, filters, memory))
    shifted = ops.concat([ops.slice_axis(old, 2, 1, memory - 1), unsqueezed(x @ _matrix(node, 1), 2)], 2)
    _keep(node, 4, ops.reshape(shifted, (batch, filters * memory)))
    weighed = _as_stored(node, 4, shifted).real() * over_time
    units = ops.reduce_sum(ops.reshape(weighed, (batch, filters // options.Rank(), options.Rank() * memory)), axes=[2])
    if node.operand(0).quantization:  # LiteRT's integer kernel applies no activation.
        return units + node.real(3) if node.has(3) else units
    return activated(units + node.real(3) if node.has(3) else units, options.FusedActivationFunction())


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
