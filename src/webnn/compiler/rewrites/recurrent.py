"""Turns a recurrent layer into one matrix product for its whole input, and the recurrence that a tuned kernel runs."""

from webnn import ops
from webnn.compiler.kernels.recurrent import ACTIVATIONS
from webnn.compiler.kernels.site import FLOATS, known_array
from webnn.compiler.operators import Cell, recurrent_states
from webnn.compiler.plan import Plan
from webnn.ir import Constant, Node, Results, Rule, Value, rule
from webnn.ir.types import float32, int64

_RARE_OPTIONS = {"peephole_weight": "peepholes", "clip": "a clip", "coupled": "coupled gates"}


def project_then_recur(plan: Plan) -> Rule:
    @rule(ops.rnn, ops.gru, ops.lstm)
    def project_then_recur(node: Node) -> Results | None:
        if reason := _declines(node):
            plan.decline(node, "recurrent kernel", reason)
            return None
        return [ops.cast(result, output.dtype) for result, output in zip(_layer(node), node.outputs)]

    return project_then_recur


def _declines(node: Node) -> str | None:
    if node["input"].dtype not in FLOATS:
        return f"the type is {node['input'].dtype}"
    if known_array(node["recurrent_weight"]) is None:
        return "the recurrent weights are not constant"
    if isinstance(node["input"], Constant) or 0 in node["input"].shape:
        return "the input is constant or empty"
    for option, description in _RARE_OPTIONS.items():
        if (given := node.arguments.get(option)) is not None and given is not False:
            return f"it has {description}"
    others = [activation.kind for activation in node["activations"] if activation.kind not in ACTIVATIONS]
    return f"it has the activation {others[0]}" if others else None


def _cell(node: Node) -> Cell:
    if node.operator is ops.gru:
        return "gru" if node["reset_after"] else "gru_reset_before"
    return "lstm" if node.operator is ops.lstm else "rnn"


def _layer(node: Node) -> list[Value]:
    """The last states, and then the sequence."""
    cell, (steps, batch, _), state_shape = _cell(node), node["input"].shape, node.outputs[0].shape
    directions, sums, features = node["weight"].shape

    def wide(name: str) -> Value:
        return ops.cast(node[name], float32)

    def state(name: str) -> Value:
        return ops.expand(wide(name) if node[name] else Constant.of(0, float32), state_shape)

    # The reset gate of this cell scales the recurrent bias too, so that cannot join the projection.
    late_bias = wide("recurrent_bias") if cell == "gru" and node["recurrent_bias"] else None
    biases = [wide(name) for name in (["bias"] if late_bias else ["bias", "recurrent_bias"]) if node[name]]
    projected = wide("input") @ ops.transpose(ops.reshape(wide("weight"), (directions * sums, features)))
    if biases:
        projected += ops.reshape(sum(biases[1:], biases[0]), [directions * sums])
    lengths = ops.cast(node["sequence_lengths"], int64) if node["sequence_lengths"] else None
    rows = recurrent_states(
        ops.reshape(projected, (steps, batch, directions, sums)),
        wide("recurrent_weight"),
        late_bias,
        state("initial_hidden_state"),
        state("initial_cell_state") if cell == "lstm" else None,
        lengths,
        cell=cell,
        layout=node.arguments.get("layout", "n"),
        activations=[activation.kind for activation in node["activations"]],
        direction=node["direction"],
    )

    last_rows = {"forward": [steps], "backward": [1], "both": [steps, 1]}[node["direction"]]
    last = [ops.slice(rows, (row, way, 0, 0), (1, 1, *state_shape[1:])) for way, row in enumerate(last_rows)]
    states = [ops.concat(last, 1)]
    if cell == "lstm":
        states.append(ops.slice_axis(rows, 0, steps + 2, 1))
    sequence = ops.slice_axis(rows, 0, 1, steps)
    if lengths:
        sequence = ops.select(ops.along(ops.iota(steps), 0, 4) < ops.along(lengths, 2, 4), sequence, rows.like(0))
    return [*(ops.reshape(each, state_shape) for each in states), sequence]
